/** The machine's view: its cache, mounts and sync. Outside one, every machine's. */
import { basename } from 'node:path';
import * as vscode from 'vscode';
import { answered, chooseMachine, formatSize } from './asking';
import { type Machine, request, route, thisMachine } from './hub';
import { icon, type Row } from './tree';

const WARNING = icon('warning', 'list.warningForeground');

const problem = (label: string): Row => ({ label, tooltip: label, iconPath: WARNING });

function action(label: string, picture: string, command: string): Row {
  const run = { title: label, command: `jupyter-xz.${command}` };
  return { label, iconPath: icon(picture), command: run };
}

function syncRow({ ref: name, sync }: Machine): Row {
  const rows = [
    ...sync.conflicts.map(copy => ({
      ...problem(`Conflict: ${basename(copy)}`),
      command: { title: 'Resolve', command: 'jupyter-xz.resolve', arguments: [name, copy] },
    })),
    ...sync.held.map(({ files, mount }) =>
      problem(`${files} deletions in ${mount} wait for \`jupyter xz machine sync\``),
    ),
    ...sync.errors.map(problem),
  ];
  const settled = rows.length ? 'needs attention' : 'up to date';
  const description = sync.pending ? `${sync.pending} to upload` : settled;
  const iconPath = rows.length ? WARNING : icon(sync.pending ? 'cloud-upload' : 'check');
  return { label: 'Sync', description, iconPath, contextValue: 'sync', subject: name, rows };
}

function details(machine: Machine): Row[] {
  const { used_bytes, limit_bytes } = machine.cache;
  const mounts = machine.mounts.map(({ kind, name, version, read_only, path }) => ({
    label: `${kind}/${name}`,
    description: [version, read_only && 'read-only'].filter(Boolean).join(', '),
    tooltip: path,
    iconPath: icon(read_only ? 'lock' : 'edit'),
  }));
  const cache = `${formatSize(used_bytes)} of ${formatSize(limit_bytes)}`;
  return [
    { label: 'Cache', description: cache, iconPath: icon('database') },
    {
      label: 'Mounts',
      description: mounts.length ? '' : 'none',
      iconPath: icon('files'),
      rows: mounts,
    },
    ...(mounts.length && machine.state === 'running' ? [syncRow(machine)] : []),
    ...machine.warnings.map(problem),
  ];
}

export async function machineRows(): Promise<Row[]> {
  const machines = thisMachine
    ? [await request<Machine>('GET', route`machines/${thisMachine}`)]
    : await request<Machine[]>('GET', 'machines');
  return [
    ...machines.map(machine => ({
      label: machine.ref,
      description: [machine.state, machine.image, machine.queue].join(' · '),
      iconPath: icon('vm'),
      rows: details(machine),
    })),
    action('Start training', 'play', 'train'),
    action('Save as image', 'archive', 'saveImage'),
    action('Save to models', 'package', 'saveModel'),
    action('Save to code package', 'file-code', 'saveCode'),
  ];
}

export async function sync(row?: Row): Promise<void> {
  const name = row?.subject ?? (await chooseMachine());
  await vscode.window.withProgress({ location: { viewId: 'jupyter-xz.machines' } }, () =>
    request('POST', route`machines/${name}/sync`, {}),
  );
}

export async function resolve(name: string, conflict: string): Promise<void> {
  const detail = `Your version is kept as ${conflict}. The one that you do not keep is lost.`;
  const cut = /\d{6}Z-cut[^/]*$/.test(conflict);
  const question = cut
    ? 'A write was cut off, and the last whole version is kept.'
    : 'A file changed both here and at its source.';
  const choices = cut ? ['Delete the fragment'] : ['Keep mine', 'Keep theirs'];
  const chosen = await answered(
    vscode.window.showWarningMessage(question, { modal: true, detail }, ...choices),
  );
  const keep = chosen === 'Keep mine' ? 'mine' : 'theirs';
  await request('POST', route`machines/${name}/sync`, { conflict, keep });
}
