/** The tasks' view, their logs, and stopping one. */
import { setTimeout as sleep } from 'node:timers/promises';
import { stripVTControlCharacters } from 'node:util';
import * as vscode from 'vscode';
import { answered, choose, inert } from './asking';
import { Refusal, request, route, type Schemas, type Task } from './hub';
import { icon, type Row } from './tree';

const LISTED = 50;
const TAIL = 1000;
const ENDED: Record<string, vscode.ThemeIcon> = {
  succeeded: icon('pass', 'testing.iconPassed'),
  failed: icon('error', 'testing.iconFailed'),
  expired: icon('watch', 'testing.iconFailed'),
  stopped: icon('stop-circle'),
};

const list = (which: string) => request<Task[]>('GET', `tasks?which=${which}&limit=${LISTED}`);

export async function taskRows(): Promise<Row[]> {
  return (await list('all')).map(({ ref: name, state, step, reason }) => ({
    id: name,
    label: name,
    subject: name,
    description: [state, step !== null && `step ${step}`].filter(Boolean).join(' · '),
    tooltip: reason || name,
    iconPath: ENDED[state] ?? icon(state === 'running' ? 'play-circle' : 'history'),
    contextValue: state in ENDED ? 'ended' : 'active',
    command: { title: 'Follow', command: 'jupyter-xz.logs', arguments: [{ subject: name }] },
  }));
}

async function chooseTask(title: string, which: string, row?: Row): Promise<string> {
  const items = async () => (await list(which)).map(t => ({ label: t.ref, description: t.state }));
  return row?.subject ?? choose(title, await items());
}

export async function stopTask(row?: Row): Promise<void> {
  const name = await chooseTask('A task to stop', 'active', row);
  const detail = 'Its processes get time to save. The output is kept.';
  await answered(
    vscode.window.showWarningMessage(`Stop ${name}?`, { modal: true, detail }, 'Stop'),
  );
  await request('POST', route`tasks/${name}/stop`);
}

/** The one log that is being followed. */
let followed: vscode.OutputChannel | undefined;

export async function followLog(row?: Row): Promise<void> {
  const name = await chooseTask('A task to follow', 'all', row);
  followed?.dispose();
  const output = (followed = vscode.window.createOutputChannel(`Task ${name}`));
  output.show(true);
  const at = route`tasks/${name}`;
  let [from, ran] = [`tail=${TAIL}`, false];
  while (followed === output) {
    try {
      const { state, reason } = await request<Task>('GET', at); // first, so that no line is missed
      const page = await request<Schemas['LogPage']>('GET', `${at}/logs?${from}`);
      from = route`cursor=${page.cursor}`;
      for (const { node, rank, text } of followed === output ? page.lines : []) {
        const label = rank === null ? `node ${node}` : `rank ${rank}`;
        output.appendLine(`[${label}] ${stripVTControlCharacters(text)}`);
      }
      if (page.more) {
        continue;
      }
      if (state in ENDED && followed === output) {
        const last = `${name}: ${state}. ${reason}`;
        output.appendLine(last);
        return void (ran && vscode.window.showInformationMessage(inert(last)));
      }
      ran = true;
    } catch (error) {
      if (error instanceof Refusal) {
        throw error; // a hub that is only away is waited for
      }
    }
    await sleep(1000);
  }
}
