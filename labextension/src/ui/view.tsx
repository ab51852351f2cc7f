/** React inside Lumino, with polling that rests while the widget is hidden. */
import { ReactWidget } from '@jupyterlab/ui-components';
import type { Message } from '@lumino/messaging';
import { Poll } from '@lumino/polling';
import React, { createContext, useContext, useEffect, useRef, useState } from 'react';
import { changed } from '../api/request';
import { meChanged } from '../team/me';

const Visible = createContext(true);

export class View extends ReactWidget {
  constructor(private readonly content: () => React.ReactNode) {
    super();
    this.addClass('jp-xz');
    meChanged.connect(() => this.update(), this);
  }

  protected onAfterShow(message: Message): void {
    super.onAfterShow(message);
    this.update();
  }

  protected onAfterHide(message: Message): void {
    super.onAfterHide(message);
    this.update();
  }

  protected render(): React.ReactElement {
    return <Visible.Provider value={this.isVisible}>{this.content()}</Visible.Provider>;
  }
}

export interface Polled<T> {
  /** The last answer. It stays while `error` is set. */
  value?: T;
  error?: Error;
}

/**
 * Keep a value fresh: every `interval` ms, after each change that the user makes, and on being
 * shown again. `key` names what `read` reads; a new key drops the old value.
 */
export function usePolled<T>(read: () => Promise<T>, key = '', interval = 2000): Polled<T> {
  const visible = useContext(Visible);
  const [state, setState] = useState<Polled<T> & { key: string }>({ key });
  const latest = useRef(read);
  latest.current = read;

  useEffect(() => {
    if (!visible) {
      return;
    }
    let asked = 0;
    let shown = 0;
    const poll: Poll = new Poll({
      name: 'jupyter-xz',
      frequency: { interval, backoff: true, max: Math.max(interval, 10_000) },
      standby: 'when-hidden',
      factory: async () => {
        // A refresh can overtake a slow request, whose answer is then stale.
        const turn = ++asked;
        const show = (next: Polled<T>) => {
          if (!poll.isDisposed && turn > shown) {
            shown = turn;
            setState(old => ({ key, value: old.key === key ? old.value : undefined, ...next }));
          }
        };
        try {
          show({ value: await latest.current() });
        } catch (error) {
          show({ error: error as Error });
          throw error;
        }
      },
    });
    const refresh = () => void poll.refresh();
    changed.connect(refresh);
    return () => {
      changed.disconnect(refresh);
      poll.dispose();
    };
  }, [visible, key, interval]);

  return state.key === key ? state : {};
}

/** For the choices of a form, which seldom change while it is open. */
export function useChoices<T>(read: () => Promise<T[]>, key = ''): T[] {
  return usePolled(read, key, 15_000).value ?? [];
}

/** `value`, once it has stopped changing. */
export function useSettled<T>(value: T): T {
  const [settled, settle] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => settle(value), 300);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

/** Read once for each `key`, for answers that are costly to work out. */
export function useAnswer<T>(read: () => Promise<T>, key: string): Polled<T> {
  const [state, setState] = useState<Polled<T> & { key: string }>({ key });
  const latest = useRef(read);
  latest.current = read;

  useEffect(() => {
    let wanted = true;
    const show = (answer: Polled<T>) => wanted && setState({ key, ...answer });
    const ask = () =>
      latest.current().then(
        value => show({ value }),
        (error: Error) => show({ error }),
      );
    // A key changes with each letter typed.
    const timer = setTimeout(() => void ask(), 400);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [key]);

  return state.key === key ? state : {};
}
