import {
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { ILauncher } from '@jupyterlab/launcher';
import { NotebookActions } from '@jupyterlab/notebook';
import { IStatusBar } from '@jupyterlab/statusbar';
import { ITranslator, nullTranslator } from '@jupyterlab/translation';
import React from 'react';
import { changed } from './api/request';
import { addCommands, restoreTabs, SIDEBAR } from './commands';
import { SyncItem } from './machines/SyncItem';
import { onTeamPage, setFileBrowser, thisMachine } from './place';
import { Sidebar } from './Sidebar';
import { watchTasks } from './tasks/news';
import { refreshMe } from './team/me';
import { standIns, welcome } from './team/shell';
import { setTranslator, trans } from './text';
import { xzIcon } from './ui/icons';
import { setShell } from './ui/tabs';
import { View } from './ui/view';

function addSyncItem(app: JupyterFrontEnd, bar: IStatusBar, machine: string): void {
  const show = () => app.shell.activateById(SIDEBAR);
  const item = new View(() => <SyncItem name={machine} onClick={show} />);
  item.addClass('jp-xz-status');
  bar.registerStatusItem('jupyter-xz:sync', { item, align: 'left', rank: 100 });
}

/** A task may have begun before the page, or from a form, a cell or another window. */
function watchForTasks(): void {
  watchTasks();
  changed.connect(() => watchTasks());
  window.addEventListener('focus', () => watchTasks());
  NotebookActions.executed.connect((_, { cell }) => {
    if (cell.model.sharedModel.getSource().includes('xz')) {
      watchTasks();
    }
  });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: 'jupyter-xz:plugin',
  description: 'Dev machines, training tasks and their library.',
  autoStart: true,
  optional: [
    ITranslator,
    ILayoutRestorer,
    ICommandPalette,
    IDefaultFileBrowser,
    ILauncher,
    IStatusBar,
  ],
  activate: (
    app,
    translator: ITranslator | null,
    restorer: ILayoutRestorer | null,
    palette: ICommandPalette | null,
    browser: IDefaultFileBrowser | null,
    launcher: ILauncher | null,
    statusBar: IStatusBar | null,
  ) => {
    setTranslator(translator ?? nullTranslator);
    setShell(app.shell);
    setFileBrowser(browser);
    refreshMe().catch(() => null); // the sidebar asks again, and shows what is wrong

    const sidebar = new View(() => <Sidebar />);
    sidebar.id = SIDEBAR;
    sidebar.node.style.minWidth = onTeamPage ? '320px' : '';
    sidebar.addClass('jp-xz-sidebar');
    sidebar.title.icon = xzIcon;
    sidebar.title.caption = trans.__('Machines and training');
    sidebar.node.role = 'region';
    sidebar.node.ariaLabel = sidebar.title.caption;
    app.shell.add(sidebar, 'left', { rank: 150 });
    restorer?.add(sidebar, SIDEBAR);

    addCommands(app, palette, launcher);
    if (restorer) {
      restoreTabs(app, restorer);
    }
    if (statusBar && thisMachine) {
      addSyncItem(app, statusBar, thisMachine);
    }
    void app.restored.then(watchForTasks);
    if (onTeamPage) {
      void app.restored.then(() => {
        welcome(app);
        app.shell.activateById(SIDEBAR);
      });
    }
  },
};

export default onTeamPage ? [plugin, ...standIns] : plugin;
