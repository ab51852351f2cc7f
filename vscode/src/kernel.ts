/** One notebook's kernel, through the agent's relay (`jupyter_xz.agent.ides.kernel`). */
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';

/** The fields of Jupyter's messages that we read. */
export interface Content {
  status: string;
  execution_state: string;
  execution_count?: number;
  name: string;
  text: string;
  data: Record<string, unknown>;
  transient?: { display_id?: string };
  ename: string;
  evalue: string;
  traceback: string[];
  wait: boolean;
  prompt: string;
  password: boolean;
  matches: string[];
  cursor_start: number;
}

export interface Message {
  id: string;
  type: string;
  content: Content;
}

type Listener = (message: Message) => void;

export class Kernel {
  ended?: Error;
  private readonly relay: ChildProcessWithoutNullStreams;
  private readonly waiting = new Map<string, { hear: Listener; fail: (error: Error) => void }>();

  /** `onUpdate` hears of displays that change, which they may do after their cell has ended. */
  constructor([program, ...words]: [string, ...string[]], folder: string, onUpdate: Listener) {
    // From /, where no file of the user's can shadow a module.
    this.relay = spawn(program, [...words, folder], { cwd: '/' });
    let last = '';
    this.relay.stderr.on('data', data => (last = (last + String(data)).slice(-500)));
    createInterface(this.relay.stdout).on('line', line => {
      const message = JSON.parse(line) as Message;
      const own = this.waiting.get(message.id)?.hear;
      (message.type === 'update_display_data' ? onUpdate : own)?.(message);
    });
    const end = () => {
      const error = (this.ended ??= new Error(`The kernel has ended. ${last}`.trim()));
      this.waiting.forEach(({ fail }) => fail(error));
    };
    this.relay.on('error', end).on('exit', end).stdin.on('error', end);
  }

  tell(type: string, content: object = {}, id = ''): void {
    this.relay.stdin.write(`${JSON.stringify({ type, content, id })}\n`);
  }

  /** Gives the reply, once all the output has come too. */
  request(type: string, content: object, listener?: Listener): Promise<Content> {
    const id = randomUUID();
    let reply: Content | undefined;
    let idle = false;
    return new Promise<Content>((resolve, fail) => {
      const hear = (message: Message) => {
        listener?.(message);
        reply = message.type.endsWith('_reply') ? message.content : reply;
        idle ||= message.content.execution_state === 'idle';
        if (reply && idle) {
          resolve(reply);
        }
      };
      this.waiting.set(id, { hear, fail });
      this.tell(type, content, id);
    }).finally(() => this.waiting.delete(id));
  }

  get busy(): boolean {
    return this.waiting.size > 0;
  }

  dispose(): void {
    this.ended ??= new Error('The kernel was shut down.');
    this.relay.stdin.end();
  }
}
