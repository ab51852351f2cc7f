/** Views in the main area: one tab for each object. */
import type { JupyterFrontEnd } from '@jupyterlab/application';
import { MainAreaWidget, WidgetTracker } from '@jupyterlab/apputils';
import type React from 'react';
import { xzIcon } from './icons';
import { View } from './view';

let shell: JupyterFrontEnd.IShell;
const open = new Map<string, MainAreaWidget<View>>();

/** The tabs that come back after a reload, and what each shows. */
export const tracker = new WidgetTracker<MainAreaWidget<View>>({ namespace: 'jupyter-xz' });
export const subjects = new WeakMap<object, { kind: string; name: string }>();

export function setShell(value: JupyterFrontEnd.IShell): void {
  shell = value;
}

const tabId = (kind: string, name: string) => `jupyter-xz-${kind}-${name}`;

export function openTab(
  kind: string,
  name: string,
  content: () => React.ReactNode,
  label = name,
): void {
  const id = tabId(kind, name);
  if (!open.has(id)) {
    const tab = new MainAreaWidget({ content: new View(content) });
    tab.id = id;
    tab.toolbar.hide();
    tab.content.addClass('jp-xz-tab');
    tab.content.title.label = label;
    tab.content.title.icon = xzIcon;
    tab.disposed.connect(() => open.delete(id));
    open.set(id, tab);
    subjects.set(tab, { kind, name });
    shell.add(tab, 'main');
    void tracker.add(tab);
  }
  shell.activateById(id);
}

export function closeTab(kind: string, name: string): void {
  open.get(tabId(kind, name))?.dispose();
}
