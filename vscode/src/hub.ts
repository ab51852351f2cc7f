/** The hub's REST API: through the agent inside a machine, or else this computer's own. */
import { readFile, stat } from 'node:fs/promises';
import { type IncomingMessage, request as send } from 'node:http';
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

async function address(): Promise<{ socket: string; key: string }> {
  if (env.XZ_URL?.startsWith(UNIX)) {
    return { socket: env.XZ_URL.slice(UNIX.length), key: env.XZ_TOKEN ?? '' };
  }
  const written = await readFile(join(home(), 'hub.json'), 'utf8');
  const file = JSON.parse(written) as { socket: string; key: string };
  // The file outlasts a reboot, after which anyone could make a socket of that name.
  if ((await stat(dirname(file.socket))).uid !== process.getuid?.()) {
    throw new Error('The socket is not ours.');
  }
  return file;
}

/** A template tag that encodes each value. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

async function exchange(method: string, path: string, json: unknown) {
  const { socket, key } = await address();
  const headers = { Authorization: `token ${key}`, 'Content-Type': 'application/json' };
  const reply = await new Promise<IncomingMessage>((resolve, reject) =>
    send({ socketPath: socket, method, path: `/xz/api/v1/${path}`, headers, agent: false }, resolve)
      .on('error', reject)
      .end(json === undefined ? undefined : JSON.stringify(json)),
  );
  return {
    status: reply.statusCode ?? 0,
    body: JSON.parse((await text(reply)) || '{}') as unknown,
  };
}

export async function request<T>(method: string, path: string, json?: unknown): Promise<T> {
  const { status, body } = await exchange(method, path, json).catch((cause: unknown) => {
    throw new Error(thisMachine ? 'The hub does not answer.' : NO_HUB, { cause });
  });
  if (status >= 300) {
    throw new (status === 503 ? Error : Refusal)((body as { message: string }).message);
  }
  return body as T;
}
