/** Dialogs that stay open, with what was typed, until their request succeeds. */
import { Dialog } from '@jupyterlab/apputils';
import type { Widget } from '@lumino/widgets';
import React, { useEffect, useRef, useState } from 'react';
import { XzError } from '../api/request';
import { trans } from '../text';
import { Bar, Notice } from './parts';
import { useAnswer, View } from './view';

/** What a field needs to show and change one value of a draft. */
export interface Binding<T> {
  value: T;
  onChange: (value: T) => void;
  invalid?: boolean;
}

export interface Form<Draft> {
  draft: Draft;
  /** `key` is also the name under which the hub reports an error in that field. */
  bind<Key extends keyof Draft>(key: Key): Binding<Draft[Key]>;
}

/** Any form that has at least the fields of `Part`. */
export interface Subform<Part> {
  draft: Part;
  bind(key: keyof Part): Binding<Part[keyof Part]>;
}

export interface Submission {
  /** Aborted when the user cancels. */
  signal: AbortSignal;
  report(label: string, value?: number, max?: number): void;
}

interface Options<Draft> {
  title: string;
  accept: string;
  destructive?: boolean;
  initial: Draft;
  fields: (form: Form<Draft>) => React.ReactNode;
  /** Runs as the user types, and throws what `submit` would. By default, it checks a name. */
  check?: (draft: Draft) => unknown;
  submit: (draft: Draft, submission: Submission) => Promise<unknown>;
}

interface Status {
  error?: Error;
  /** The draft that was refused. */
  of?: unknown;
  progress?: React.ComponentProps<typeof Bar>;
}

const NAME = /^([\p{L}\p{N}][\p{L}\p{N}\p{M}_.-]{0,127})?$/u;

export function checkName(draft: unknown): void {
  if (!NAME.test((draft as { name?: string }).name?.trim() ?? '')) {
    const rule = trans.__(
      'A name has letters, digits, _, - or . and starts with a letter or digit.',
    );
    throw new XzError(rule, 'bad_input', 'name');
  }
}

/** What is wrong with a draft that has been changed. It stays until the next is checked. */
function useProblem<Draft>({ check = checkName, initial }: Options<Draft>, draft: Draft) {
  const answer = useAnswer(
    async () => (draft !== initial && (await check(draft)), true),
    JSON.stringify(draft),
  );
  const last = useRef<Error>();
  if (answer.error ?? answer.value) {
    last.current = answer.error;
  }
  return last.current;
}

function Body<Draft>(props: { options: Options<Draft>; status: Status; typed: { draft: Draft } }) {
  const { progress } = props.status;
  const [draft, setDraft] = useState(props.options.initial);
  const error = props.status.of === draft ? props.status.error : undefined;
  const problem = useProblem(props.options, draft);
  const shown = error ?? problem;
  const fields = useRef<HTMLFieldSetElement>(null);
  props.typed.draft = draft;

  useEffect(() => {
    const field = error && fields.current?.querySelector<HTMLElement>('[aria-invalid="true"]');
    field?.closest('details')?.setAttribute('open', '');
    field?.focus();
  }, [error]);

  const bind: Form<Draft>['bind'] = key => ({
    value: draft[key],
    onChange: value => setDraft(old => ({ ...old, [key]: value })),
    invalid: shown instanceof XzError && shown.field?.split('.')[0] === key,
  });
  return (
    <>
      <fieldset ref={fields} className="jp-xz-fields" disabled={Boolean(progress)}>
        {props.options.fields({ draft, bind })}
      </fieldset>
      {error && <Notice level="error">{error.message}</Notice>}
      <div role="status">
        {!error && problem && <Notice level="warning">{problem.message}</Notice>}
      </div>
      {progress && <Bar {...progress} />}
    </>
  );
}

/** The stock renderer moves each `select` into a wrapper, behind React's back. */
class Renderer extends Dialog.Renderer {
  createBody(body: Widget): Widget {
    body.addClass('jp-Dialog-body');
    return body;
  }
}

class FormDialog<Draft> extends Dialog<void> {
  private readonly cancelled = new AbortController();
  private readonly view: View;
  private readonly state: { draft: Draft; status: Status };

  constructor(private readonly options: Options<Draft>) {
    const state = { draft: options.initial, status: {} };
    const view = new View(() => <Body options={options} status={state.status} typed={state} />);
    const accept = options.destructive ? Dialog.warnButton : Dialog.okButton;
    super({
      title: options.title,
      body: view,
      buttons: [
        Dialog.cancelButton({ label: trans.__('Cancel') }),
        accept({ label: options.accept }),
      ],
      defaultButton: options.destructive ? 0 : 1,
      focusNodeSelector: 'input',
      renderer: new Renderer(),
    });
    this.view = view;
    this.state = state;
    this.addClass('jp-xz-dialog');
    this.node.ariaLabel = options.title;
  }

  resolve(index = 1): void {
    if (index === 0) {
      this.reject();
    } else if (!this.state.status.progress) {
      void this.submit();
    }
  }

  reject(): void {
    this.cancelled.abort();
    super.reject();
  }

  handleEvent(event: Event): void {
    // A stray click beside the dialog must not throw away what was typed.
    if (event.type !== 'click' || event.target !== this.node) {
      super.handleEvent(event);
    }
  }

  private async submit(): Promise<void> {
    const show = (status: Status) => {
      this.state.status = status;
      if (!this.isDisposed) {
        this.view.update();
      }
    };
    const report: Submission['report'] = (label, value, max) =>
      show({ progress: { label, value, max } });
    report(trans.__('Working…'));
    try {
      await this.options.submit(this.state.draft, { signal: this.cancelled.signal, report });
      super.resolve(1);
    } catch (error) {
      show({ error: error as Error, of: this.state.draft });
    }
  }
}

export async function showForm<Draft>(options: Options<Draft>): Promise<void> {
  await new FormDialog(options).launch();
}

/** Ask before something that cannot be undone. `loss` says what goes. */
export function confirm(title: string, accept: string, loss: string, run: () => Promise<unknown>) {
  const fields = () => <p>{loss}</p>;
  return showForm({ title, accept, destructive: true, initial: {}, fields, submit: run });
}

/** The text of an optional field, or null if it is blank. */
export function optional(text: string): string | null {
  return text.trim() || null;
}

export function optionalNumber(text: string, field: string): number | null {
  if (!Number.isFinite(Number(text))) {
    throw new XzError(trans.__('"%1" is not a number.', text), 'bad_input', field);
  }
  return text.trim() ? Number(text) : null;
}

/** The items of a field that lists them with spaces or commas between. */
export function words(text: string): string[] {
  return text.split(/[\s,，]+/).filter(Boolean);
}
