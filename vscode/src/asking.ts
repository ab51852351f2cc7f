/** Questions and messages. Dismissing a question ends the command quietly. */
import * as vscode from 'vscode';
import { type Machine, request, thisMachine } from './hub';

export async function answered<T>(question: Thenable<T | undefined>): Promise<T> {
  const answer = await question;
  if (answer === undefined) {
    throw new vscode.CancellationError();
  }
  return answer;
}

export function ask(options: vscode.InputBoxOptions): Promise<string> {
  return answered(vscode.window.showInputBox({ ignoreFocusOut: true, ...options }));
}

/** With one choice there is no question. */
export async function choose(title: string, items: vscode.QuickPickItem[]): Promise<string> {
  const [first] = items;
  if (!first) {
    throw new Error(`${title}: there is none.`);
  }
  return (items.length > 1 ? await answered(vscode.window.showQuickPick(items, { title })) : first)
    .label;
}

export async function chooseMachine(): Promise<string> {
  const all = thisMachine ? [] : await request<Machine[]>('GET', 'machines');
  const running = all.filter(({ state, rights }) => state === 'running' && rights !== 'read');
  return (
    thisMachine ??
    choose(
      'A running machine',
      running.map(({ ref }) => ({ label: ref })),
    )
  );
}

/** VS Code turns `[text](command:...)` in a message into a link that runs it. */
export function inert(text: string): string {
  return text.replaceAll('](', '] (');
}

export function formatSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}
