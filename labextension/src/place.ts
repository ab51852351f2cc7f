/** Where this JupyterLab runs, beside the hub or inside a machine, and what its user has picked. */
import { PageConfig, PathExt } from '@jupyterlab/coreutils';
import type { FileBrowser } from '@jupyterlab/filebrowser';
import { info } from './api/machines';
import type { Machine } from './api/types';

/** The name of the machine that this JupyterLab runs in. */
export const thisMachine = PageConfig.getOption('xzMachine') || null;

export function ideAddress(machine: Machine): string {
  const base = PageConfig.getBaseUrl();
  const hub = base.slice(0, base.length - PageConfig.getOption('xzIdePath').length);
  return hub + (machine.ide_path ?? '');
}

let browser: FileBrowser | null = null;

export function setFileBrowser(value: FileBrowser | null): void {
  browser = value;
}

/** The file browser's folder and selection, as the hub takes paths from this JupyterLab. */
export async function picked(): Promise<{ folder: string; paths: string[] }> {
  const root = thisMachine ? (await info()).work : null;
  const convert = (path: string) => {
    const local = PathExt.normalize(browser?.model.manager.services.contents.localPath(path) ?? '');
    return [root, local].filter(Boolean).join('/') || '.';
  };
  return {
    folder: convert(browser?.model.path ?? ''),
    paths: Array.from(browser?.selectedItems() ?? [], item => convert(item.path)),
  };
}
