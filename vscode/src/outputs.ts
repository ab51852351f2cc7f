/** A kernel's messages as the output of a cell. */
import * as vscode from 'vscode';
import type { Content, Message } from './kernel';

const Item = vscode.NotebookCellOutputItem;

export function itemsOf({ data }: Content): vscode.NotebookCellOutputItem[] {
  return Object.entries(data)
    .filter(([mime]) => !mime.includes('jupyter.widget'))
    .map(([mime, value]) => {
      if (typeof value !== 'string') {
        return Item.json(value, mime);
      }
      const binary = /^image\/(?!svg)|pdf$/.test(mime);
      return binary ? new Item(Buffer.from(value, 'base64'), mime) : Item.text(value, mime);
    });
}

export function errorOutput(error: Error): vscode.NotebookCellOutput {
  return new vscode.NotebookCellOutput([Item.error(error)], { outputType: 'error' });
}

export type Displays = Map<string, [vscode.NotebookCell, vscode.NotebookCellOutput]>;

/** A listener that writes into `run`, and notes in `displays` what may be updated later. */
export function writer(run: vscode.NotebookCellExecution, displays: Displays) {
  let stream: { name: string; output: vscode.NotebookCellOutput } | undefined;
  let stale = false;
  const add = (output: vscode.NotebookCellOutput) => {
    void (stale ? run.replaceOutput(output) : run.appendOutput(output));
    [stream, stale] = [undefined, false];
    return output;
  };
  return ({ type, content }: Message): void => {
    if (type === 'execute_input') {
      run.executionOrder = content.execution_count;
    } else if (type === 'stream') {
      const { name, text } = content;
      const item = name === 'stderr' ? Item.stderr(text) : Item.stdout(text);
      if (stream?.name === name) {
        void run.appendOutputItems(item, stream.output);
      } else {
        stream = { name, output: add(new vscode.NotebookCellOutput([item], { outputType: type })) };
      }
    } else if (type === 'display_data' || type === 'execute_result') {
      const metadata = { outputType: type, executionCount: content.execution_count };
      const output = add(new vscode.NotebookCellOutput(itemsOf(content), metadata));
      if (content.transient?.display_id) {
        displays.set(content.transient.display_id, [run.cell, output]);
      }
    } else if (type === 'error') {
      const { ename, evalue, traceback } = content;
      add(errorOutput({ name: ename, message: evalue, stack: traceback.join('\n') }));
    } else if (type === 'clear_output') {
      [stream, stale] = [undefined, content.wait];
      void (stale || run.clearOutput());
    }
  };
}
