/** The hub's REST API: the agent's inside a machine, the one logged in to, or this computer's. */
import { readFile, stat } from 'node:fs/promises';
import http from 'node:http';
import https from 'node:https';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';

export type { Machine, Queue, Save, Schemas, Task } from '../../labextension/src/api/types';

const { env } = process;
const UNIX = 'unix://';
const NO_HUB = 'No hub answers on this computer. `jupyter xz machine list` starts one.';

/** The name of the machine that this VS Code runs in. */
export const thisMachine = env.XZ_MACHINE;

export class Refusal extends Error {}

function home(): string {
  const jupyter =
    process.platform === 'darwin'
      ? join(homedir(), 'Library/Jupyter')
      : join(env.XDG_DATA_HOME || join(homedir(), '.local/share'), 'jupyter');
  return env.XZ_HOME || join(env.JUPYTER_DATA_DIR || jupyter, 'xz');
}

interface Address {
  url: string;
  token: string;
}

/** The hub that `XZ_URL` or `jupyter xz login` names. */
async function named(): Promise<Address | null> {
  if (env.XZ_URL) {
    return { url: env.XZ_URL, token: env.XZ_TOKEN ?? '' };
  }
  const login = await readFile(join(home(), 'login.json'), 'utf8').catch(() => 'null');
  return JSON.parse(login) as Address | null;
}

/** The URL of a hub that cannot read this VS Code's files. */
export async function remoteHub(): Promise<string | undefined> {
  const url = (await named())?.url;
  return url?.startsWith(UNIX) ? undefined : url;
}

async function ownHub(): Promise<Address> {
  const written = await readFile(join(home(), 'hub.json'), 'utf8');
  const file = JSON.parse(written) as { socket: string; key: string };
  // The file outlasts a reboot, after which anyone could make a socket of that name.
  if ((await stat(dirname(file.socket))).uid !== process.getuid?.()) {
    throw new Error('The socket is not ours.');
  }
  return { url: UNIX + file.socket, token: file.key };
}

/** A template tag that encodes each value. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

async function exchange(method: string, path: string, json: unknown) {
  const { url, token } = (await named()) ?? (await ownHub());
  const headers = { Authorization: `token ${token}`, 'Content-Type': 'application/json' };
  const bySocket = url.startsWith(UNIX) && { socketPath: url.slice(UNIX.length), agent: false };
  const target = `${bySocket ? 'http://localhost' : url.replace(/\/+$/, '')}/xz/api/v1/${path}`;
  const reply = await new Promise<http.IncomingMessage>((resolve, reject) =>
    (/^https:/i.test(target) ? https : http)
      .request(target, { method, headers, ...bySocket }, resolve)
      .on('error', reject)
      .end(json === undefined ? undefined : JSON.stringify(json)),
  );
  return {
    status: reply.statusCode ?? 0,
    body: JSON.parse((await text(reply)) || '{}') as unknown,
  };
}

export async function request<T>(method: string, path: string, json?: unknown): Promise<T> {
  const { status, body } = await exchange(method, path, json).catch(async (cause: unknown) => {
    throw new Error((await named()) ? 'The hub does not answer.' : NO_HUB, { cause });
  });
  if (status >= 300) {
    throw new (status === 503 ? Error : Refusal)((body as { message: string }).message);
  }
  return body as T;
}
