/** A view whose rows are read again every few seconds, while it is shown. */
import * as vscode from 'vscode';

const INTERVAL = 2000;

export interface Row extends vscode.TreeItem {
  /** The machine or task that its commands act on. */
  subject?: string;
  rows?: Row[];
}

export function icon(name: string, color?: string): vscode.ThemeIcon {
  return new vscode.ThemeIcon(name, color ? new vscode.ThemeColor(color) : undefined);
}

export function showTree(id: string, empty: string, read: () => Promise<Row[]>): vscode.Disposable {
  const { Expanded, None } = vscode.TreeItemCollapsibleState;
  const changed = new vscode.EventEmitter<void>();
  let rows: Row[] = [];
  let reading = false;
  const view = vscode.window.createTreeView<Row>(id, {
    treeDataProvider: {
      onDidChangeTreeData: changed.event,
      getChildren: row => (row ? row.rows : rows),
      getTreeItem: row => ({ ...row, collapsibleState: row.rows?.length ? Expanded : None }),
    },
  });

  async function refresh(): Promise<void> {
    if (reading || !view.visible) {
      return;
    }
    reading = true;
    try {
      const fresh = await read();
      view.message = fresh.length ? undefined : empty;
      if (JSON.stringify(fresh) !== JSON.stringify(rows)) {
        rows = fresh;
        changed.fire();
      }
    } catch (error) {
      view.message = (error as Error).message;
    } finally {
      reading = false;
    }
  }

  const timer = setInterval(() => void refresh(), INTERVAL);
  view.onDidChangeVisibility(refresh);
  void refresh();
  return vscode.Disposable.from(view, { dispose: () => clearInterval(timer) });
}
