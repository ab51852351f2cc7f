/** The commands, and where each is offered: the palette, the launcher and context menus. */
import type { ILayoutRestorer, JupyterFrontEnd } from '@jupyterlab/application';
import type { ICommandPalette } from '@jupyterlab/apputils';
import type { ILauncher } from '@jupyterlab/launcher';
import { fileUploadIcon, type LabIcon, runIcon } from '@jupyterlab/ui-components';
import { openCompute } from './compute/views';
import { addAsset } from './library/assetForms';
import { openAsset } from './library/AssetView';
import { addStorage } from './library/storageForm';
import { openStorage } from './library/Storages';
import { createMachine } from './machines/form';
import { onTeamPage, thisMachine } from './place';
import { saveFiles, saveImage } from './saves/forms';
import { type PAGES, turnTo } from './Sidebar';
import { compare } from './tasks/Comparison';
import { startTraining } from './tasks/form';
import { openTask } from './tasks/TaskView';
import { openAudit } from './team/Audit';
import { openTokens } from './team/Tokens';
import { openUsers } from './team/Users';
import { trans } from './text';
import { type Action, perform } from './ui/buttons';
import { machineIcon, xzIcon } from './ui/icons';
import { subjects, tracker } from './ui/tabs';

export const SIDEBAR = 'jupyter-xz-sidebar';

const describedBy = { args: { type: 'object', properties: {} } };

interface Offer {
  /** Selects the entries of the file browser whose context menu has it. */
  files?: string;
  /** The icon of its card in the launcher. */
  card?: LabIcon;
}

export function addCommands(
  app: JupyterFrontEnd,
  palette: ICommandPalette | null,
  launcher: ILauncher | null,
): void {
  const category = trans.__('Machines and training');
  let rank = 0;
  const add = (id: string, label: string, run: Action['run'], { files, card }: Offer = {}) => {
    const command = `jupyter-xz:${id}`;
    const small = xzIcon.bindprops({ stylesheet: 'menuItem' });
    app.commands.addCommand(command, {
      label: args => (args.isLauncher ? label.replace('…', '') : label),
      icon: args => (args.isLauncher ? card : args.isPalette ? undefined : small),
      describedBy,
      execute: () => perform({ label, run }),
    });
    palette?.addItem({ command, category, args: { isPalette: true } });
    if (card) {
      launcher?.add({
        command,
        category,
        args: { isLauncher: true },
        rank: rank++,
        categoryRank: 10,
      });
    }
    if (files) {
      app.contextMenu.addItem({ command, selector: `.jp-DirListing-item${files}`, rank: 12.5 });
    }
  };
  const show = (page?: (typeof PAGES)[number]) => {
    app.shell.activateById(SIDEBAR);
    return page && turnTo.emit(page);
  };
  /** What a form makes appears on that page. */
  const on = (page: Parameters<typeof show>[0], form: () => unknown) => () => (show(page), form());
  const any = { files: '[data-isdir]' };

  add('show', trans.__('Show Machines and Tasks'), () => show());
  add('show-tasks', trans.__('Show Tasks'), () => show('tasks'));
  add('show-library', trans.__('Show the Library'), () => show('library'));
  add('show-compute', trans.__('Show Queues, Flavors and Groups'), () => show('compute'));
  add('new-machine', trans.__('New Machine…'), on('machines', createMachine), {
    card: machineIcon,
  });
  add('start-training', trans.__('Start Training…'), () => startTraining(), {
    files: '[data-file-type="python"]',
    card: runIcon,
  });
  add(
    'add-dataset',
    trans.__('Add a Dataset…'),
    on('library', () => addAsset('dataset')),
    {
      card: fileUploadIcon,
    },
  );
  add('add-storage', trans.__('Add a Storage…'), addStorage);
  add('compare', trans.__('Compare Tasks'), () => compare());
  if (!onTeamPage) {
    add('save-model', trans.__('Save to Models…'), () => saveFiles('model'), any);
    add('save-code', trans.__('Save to Code Package…'), () => saveFiles('code'), any);
  }
  const machine = thisMachine;
  if (machine) {
    add('save-image', trans.__('Save as Image…'), () => saveImage(machine));
  }
}

function reopen(kind: string, name: string): void {
  switch (kind) {
    case 'task':
      return openTask(name);
    case 'storage':
      return openStorage(name);
    case 'queue':
    case 'flavor':
    case 'group':
      return openCompute(kind, name);
    case 'dataset':
    case 'model':
    case 'code':
    case 'image':
      return openAsset({ kind, ref: name });
    case 'users':
      return openUsers();
    case 'tokens':
      return openTokens(name);
    case 'audit':
      return openAudit();
  }
}

export function restoreTabs(app: JupyterFrontEnd, restorer: ILayoutRestorer): void {
  const command = 'jupyter-xz:reopen';
  app.commands.addCommand(command, {
    describedBy,
    execute: args => reopen(args.kind as string, args.name as string),
  });
  void restorer.restore(tracker, {
    command,
    args: tab => subjects.get(tab) ?? {},
    name: tab => tab.id,
  });
}
