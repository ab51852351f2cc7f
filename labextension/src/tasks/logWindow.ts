/** A few pages of a log of any length, which move over it as the user scrolls. */
import stripAnsi from 'strip-ansi';
import type { Query } from '../api/request';
import { tasks } from '../api/tasks';
import type { Schemas } from '../api/types';

const LINES = 400;
const PAGES = 5;

export type Page = Schemas['LogPage'] & { id: number };

export class LogWindow {
  pages: Page[] = [];
  wanted = true;
  private made = 0;
  private work: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly task: string,
    private readonly filter: Query,
  ) {}

  /** Moves take turns, since each starts from where the last one ended. */
  move(to: 'start' | 'earlier' | 'later' | 'end' | 'follow' | 'fill'): Promise<Page[]> {
    const done = this.work.then(() => (this.pages.length ? this[to]() : this.end()));
    this.work = done.catch(() => null);
    return done.then(() => this.pages);
  }

  private async read(from: Query): Promise<Page> {
    const page = await tasks.logs(this.task, { ...this.filter, ...from });
    const lines = page.lines.map(line => ({ ...line, text: stripAnsi(line.text) }));
    return { ...page, lines, id: this.made++ };
  }

  private async after(cursor: string): Promise<Page> {
    let page = await this.read({ cursor, limit: LINES });
    while (page.more && !page.lines.length && this.wanted) {
      page = await this.read({ cursor: page.cursor, limit: LINES });
    }
    return { ...page, start: cursor };
  }

  /** A filter may have to pass over much, and goes on only while this window is wanted. */
  private async before(before: string): Promise<Page> {
    const page = await this.read({ before, tail: LINES, quick: true });
    while (page.start && page.lines.length < LINES && this.wanted) {
      const tail = LINES - page.lines.length;
      const { lines, start } = await this.read({ before: page.start, tail, quick: true });
      Object.assign(page, { start, lines: [...lines, ...page.lines] });
    }
    return page;
  }

  private async start(): Promise<void> {
    this.pages = [await this.after('')];
  }

  private async end(): Promise<void> {
    this.pages = [await this.before('')];
  }

  private async earlier(): Promise<void> {
    const before = this.pages[0]?.start;
    if (before) {
      this.pages = [await this.before(before), ...this.pages].slice(0, PAGES);
    }
  }

  private async later(): Promise<void> {
    const last = this.pages.at(-1) as Page;
    const next = await this.after(last.cursor);
    if (last.lines.length >= LINES && next.lines.length) {
      this.pages = [...this.pages, next].slice(-PAGES);
    } else if (next.cursor !== last.cursor || next.more !== last.more) {
      const lines = next.lines.length ? [...last.lines, ...next.lines] : last.lines;
      this.pages = this.pages.with(-1, { ...last, lines, cursor: next.cursor, more: next.more });
    }
  }

  /** A task can print faster than a page can read. Skip to the end instead of falling behind. */
  private async follow(): Promise<void> {
    await this.later();
    if (this.pages.at(-1)?.more) {
      await this.end();
    }
  }

  /** Add what is new, as long as that pushes out nothing that the user may be reading. */
  private async fill(): Promise<void> {
    if (this.pages.length < PAGES) {
      await this.later();
    }
  }
}
