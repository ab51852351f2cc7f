/** Start training: a few questions, then a task. */
import { basename, dirname } from 'node:path';
import { split } from 'shlex';
import * as vscode from 'vscode';
import { answered, ask, choose } from './asking';
import { runCommand } from './command';
import { remoteHub, type Machine, type Queue, request, route, type Task, thisMachine } from './hub';
import { followLog } from './tasks';

const title = 'Start training';

async function chooseScript(): Promise<vscode.Uri> {
  const open = vscode.window.activeTextEditor?.document.uri;
  const where = thisMachine ? '{cache,share,mount/code}/**/*.py' : '**/*.py';
  const found = await vscode.workspace.findFiles(where, undefined, 2000);
  const scripts = [...(open?.path.endsWith('.py') ? [open] : []), ...found];
  const items = new Map(scripts.map(uri => [vscode.workspace.asRelativePath(uri), uri]));
  if (!items.size) {
    throw new Error('There is no Python file to train with. Write one first.');
  }
  const placeHolder = 'The script. The task runs in a copy of its folder.';
  const label = await answered(
    vscode.window.showQuickPick([...items.keys()], { title, placeHolder }),
  );
  return items.get(label) as vscode.Uri;
}

async function chooseQueue(): Promise<string> {
  const own = thisMachine && (await request<Machine>('GET', route`machines/${thisMachine}`)).queue;
  const items = (await request<Queue[]>('GET', 'queues'))
    .sort((a, b) => Number(b.name === own) - Number(a.name === own))
    .map(({ name, used, total, waiting }) => ({
      label: name,
      description: `${used}${total === null ? '' : ` of ${total}`} in use, ${waiting} waiting`,
    }));
  return choose('The queue', items);
}

function checkArguments(line: string): string | undefined {
  try {
    return void split(line);
  } catch {
    return 'A quote is not closed.';
  }
}

interface HandOff {
  program: { target: string; args: string[] };
  nodes: string;
  queue: string;
  folder: string;
}

/** The command knows which files a hand-off takes, and sends them. */
async function upload({ program, nodes, queue, folder }: HandOff): Promise<Task> {
  const options = ['--json', '--submit', `--nodes=${nodes}`, `--queue=${queue}`];
  const words = ['train', ...options, '--', `./${program.target}`, ...program.args];
  return JSON.parse(await runCommand(words, folder)) as Task;
}

export async function startTraining(given?: unknown): Promise<void> {
  const script = given instanceof vscode.Uri ? given : await chooseScript();
  const args = await ask({
    title,
    prompt: `The arguments of ${basename(script.fsPath)}`,
    placeHolder: '--lr 3e-4',
    validateInput: checkArguments,
  });
  const nodes = await ask({
    title,
    prompt: 'The number of nodes',
    value: '1',
    validateInput: text => (/^\s*[1-9]\d*(:\d+)?\s*$/.test(text) ? null : 'Write N or MIN:MAX.'),
  });
  const queue = await chooseQueue();
  await vscode.workspace.saveAll();
  const program = { kind: 'script', target: basename(script.fsPath), args: split(args) };
  const body = { program, nodes: nodes.trim(), queue, folder: dirname(script.fsPath) };
  const task = await vscode.window.withProgress(
    { location: vscode.ProgressLocation.Notification, title: 'Handing off' },
    async () => ((await remoteHub()) ? upload(body) : request<Task>('POST', 'tasks', body)),
  );
  await followLog({ subject: task.name });
}
