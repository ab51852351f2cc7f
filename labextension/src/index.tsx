import {
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { ITranslator, nullTranslator } from '@jupyterlab/translation';
import React from 'react';
import { createMachine } from './machines/form';
import { setFileBrowser, thisMachine } from './place';
import { saveFiles, saveImage } from './saves/forms';
import { Sidebar } from './Sidebar';
import { startTraining } from './tasks/form';
import { setTranslator, trans } from './text';
import { type Action, perform } from './ui/buttons';
import { xzIcon } from './ui/icons';
import { setShell } from './ui/tabs';
import { View } from './ui/view';

const SIDEBAR = 'jupyter-xz-sidebar';

function addCommands(app: JupyterFrontEnd, palette: ICommandPalette | null): void {
  /** `files` selects the entries of the file browser whose context menu offers the command. */
  const add = (id: string, label: string, run: Action['run'], files?: string) => {
    const command = `jupyter-xz:${id}`;
    app.commands.addCommand(command, {
      label,
      icon: args => (args.isPalette ? undefined : xzIcon.bindprops({ stylesheet: 'menuItem' })),
      describedBy: { args: { type: 'object', properties: {} } },
      execute: () => perform({ label, run }),
    });
    palette?.addItem({
      command,
      category: trans.__('Machines and training'),
      args: { isPalette: true },
    });
    if (files) {
      app.contextMenu.addItem({ command, selector: `.jp-DirListing-item${files}`, rank: 12.5 });
    }
  };
  const python = '[data-file-type="python"]';
  const any = '[data-isdir]';
  add('show', trans.__('Show Machines and Tasks'), () => app.shell.activateById(SIDEBAR));
  add('new-machine', trans.__('New Machine…'), () => createMachine());
  add('start-training', trans.__('Start Training…'), () => startTraining(), python);
  add('save-model', trans.__('Save to Models…'), () => saveFiles('model'), any);
  add('save-code', trans.__('Save to Code Package…'), () => saveFiles('code'), any);
  const machine = thisMachine;
  if (machine) {
    add('save-image', trans.__('Save as Image…'), () => saveImage(machine));
  }
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: 'jupyter-xz:plugin',
  description: 'Dev machines, training tasks and their library.',
  autoStart: true,
  optional: [ITranslator, ILayoutRestorer, ICommandPalette, IDefaultFileBrowser],
  activate: (
    app,
    translator: ITranslator | null,
    restorer: ILayoutRestorer | null,
    palette: ICommandPalette | null,
    browser: IDefaultFileBrowser | null,
  ) => {
    setTranslator(translator ?? nullTranslator);
    setShell(app.shell);
    setFileBrowser(browser);

    const sidebar = new View(() => <Sidebar />);
    sidebar.id = SIDEBAR;
    sidebar.addClass('jp-xz-sidebar');
    sidebar.title.icon = xzIcon;
    sidebar.title.caption = trans.__('Machines and training');
    sidebar.node.role = 'region';
    sidebar.node.ariaLabel = sidebar.title.caption;
    app.shell.add(sidebar, 'left', { rank: 150 });
    restorer?.add(sidebar, SIDEBAR);

    addCommands(app, palette);
  },
};

export default plugin;
