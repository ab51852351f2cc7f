/** Where this JupyterLab runs, beside the hub or inside a machine, and what its user has picked. */
import { PageConfig, PathExt } from '@jupyterlab/coreutils';
import type { FileBrowser } from '@jupyterlab/filebrowser';
import { info } from './api/machines';
import type { Machine } from './api/types';

/** The name of the machine that this JupyterLab runs in. */
export const thisMachine = PageConfig.getOption('xzMachine') || null;

/** Whether this is the page at a team hub's own address, which has no files and no kernels. */
export const onTeamPage = PageConfig.getOption('xzTeamPage') === 'true';

/** Where this browser finds a page that the hub serves at `path`. */
export function pageAddress(path: string): string {
  const base = PageConfig.getBaseUrl();
  return base.slice(0, base.length - PageConfig.getOption('xzIdePath').length) + path;
}

export function ideAddress(machine: Machine): string {
  return pageAddress(machine.ide_path ?? '');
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

/** The Python files in a folder, which is named as `picked` names it. */
export async function scriptsIn(folder: string): Promise<string[]> {
  const root = thisMachine ? (await info()).work : '';
  const path = folder.startsWith(root) ? folder.slice(root.length) : folder;
  const listed = await browser?.model.manager.services.contents.get(PathExt.normalize(path));
  const entries = Array.isArray(listed?.content) ? (listed.content as { name: string }[]) : [];
  return entries.map(({ name }) => name).filter(name => name.endsWith('.py'));
}
