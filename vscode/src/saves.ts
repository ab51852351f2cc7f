/** Save as image, to models and to a code package. */
import { stat } from 'node:fs/promises';
import { parse } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import * as vscode from 'vscode';
import { answered, ask, chooseMachine, formatSize, inert } from './asking';
import { Refusal, remoteHub, request, route, type Save, type Schemas } from './hub';

const NAME = /^[\p{L}\p{N}][\p{L}\p{N}\p{M}_.-]{0,127}$/u;
const location = vscode.ProgressLocation.Notification;

function describe({ files, size_bytes, left_out, warnings }: Schemas['Contents']): string {
  const some = left_out.slice(0, 3).map(({ path }) => path);
  const left = `Left out: ${some.join(', ')}${left_out.length > 3 ? ' and more' : ''}.`;
  const goesIn = `It holds ${files} ${files === 1 ? 'file' : 'files'}, ${formatSize(size_bytes)}.`;
  return [goesIn, ...(some.length ? [left] : []), ...warnings].join(' ');
}

function follow(save: Save): Thenable<Save> {
  const options = { location, title: `Saving ${save.name}`, cancellable: true };
  return vscode.window.withProgress(options, async (progress, cancel) => {
    while (save.state === 'running') {
      const share =
        save.total_bytes && `${Math.round((100 * save.done_bytes) / save.total_bytes)}%`;
      progress.report({ message: inert([save.reason, share].filter(Boolean).join(': ')) });
      await sleep(500);
      const at = route`saves/${save.id}`;
      save = await (cancel.isCancellationRequested
        ? request<Save>('POST', `${at}/cancel`)
        : request<Save>('GET', at));
    }
    return save;
  });
}

async function save(title: string, source: Partial<Schemas['SaveSource']>, value: string) {
  const contents = await vscode.window.withProgress(
    { location, title: 'Looking at what goes in' },
    () => request<Schemas['Contents']>('POST', 'saves/preview', source),
  );
  const name = await ask({
    title,
    value,
    prompt: inert(`${describe(contents)} A name that is in the Library gets a new version.`),
    validateInput: text => (NAME.test(text.trim()) ? null : 'Use letters, digits, _, - or .'),
  });
  const body = { ...source, name: name.trim(), source: 'VSCode' };
  const ended = await follow(await request<Save>('POST', 'saves', body));
  if (ended.state === 'failed') {
    throw new Error(ended.reason);
  }
  if (ended.state === 'succeeded') {
    void vscode.window.showInformationMessage(`Saved ${ended.name}:${ended.version}`);
  }
}

export async function saveImage(): Promise<void> {
  const machine = await chooseMachine();
  await save('Save as image', { kind: 'image', machine }, machine);
}

/** The explorer gives the entry that was clicked, and then all that are selected. */
export async function saveFiles(kind: 'model' | 'code', selected?: vscode.Uri[]): Promise<void> {
  const title = kind === 'model' ? 'Save to models' : 'Save to code package';
  const picked = selected?.length
    ? selected
    : await answered(
        vscode.window.showOpenDialog({ title, canSelectFolders: true, canSelectMany: true }),
      );
  await vscode.workspace.saveAll();
  const paths = picked.map(uri => uri.fsPath);
  const [first = ''] = paths;
  const { base, name } = parse(first);
  if (await remoteHub()) {
    throw new Refusal(
      `The hub cannot read these files. Upload them with \`jupyter xz ${kind} add\`.`,
    );
  }
  await save(title, { kind, paths }, (await stat(first)).isDirectory() ? base : name);
}
