/** Small pieces that every view is made of. */
import React, { useId, useState } from 'react';
import { trans } from '../text';
import type { Polled } from './view';

/** The hub puts commands between backticks. */
function Message({ text }: { text: string }) {
  const parts = text.split(/`([^`\n]+)`/);
  return <p>{parts.map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</p>;
}

export function Notice(props: { level: 'error' | 'warning' | 'info'; children: React.ReactNode }) {
  const role = props.level === 'error' ? 'alert' : undefined;
  return (
    <div className="jp-xz-notice" data-level={props.level} role={role}>
      {typeof props.children === 'string' ? <Message text={props.children} /> : props.children}
    </div>
  );
}

export function Warnings({ warnings }: { warnings: string[] }) {
  return warnings.map(warning => (
    <Notice key={warning} level="warning">
      {warning}
    </Notice>
  ));
}

/** A polled value: its last answer, under the error of the last try if that failed. */
export function Loaded<T>(props: { from: Polled<T>; children: (value: T) => React.ReactNode }) {
  const { value, error } = props.from;
  return (
    <>
      {error && <Notice level="error">{error.message}</Notice>}
      {value !== undefined ? props.children(value) : !error && <Hint>{trans.__('Loading…')}</Hint>}
    </>
  );
}

export function Hint({ children }: { children: React.ReactNode }) {
  return children ? <p className="jp-xz-hint">{children}</p> : null;
}

export function Row({ children }: { children: React.ReactNode }) {
  return <div className="jp-xz-row">{children}</div>;
}

export function Card({ label, children }: { label: string; children: React.ReactNode }) {
  return (
    <article className="jp-xz-card" aria-label={label}>
      {children}
    </article>
  );
}

export function stateLabels(): Record<string, string> {
  return {
    expired: trans.__('Expired'),
    failed: trans.__('Failed'),
    queued: trans.__('Queued'),
    running: trans.__('Running'),
    scheduling: trans.__('Scheduling'),
    starting: trans.__('Starting'),
    stopped: trans.__('Stopped'),
    stopping: trans.__('Stopping'),
    succeeded: trans.__('Succeeded'),
  };
}

export function State({ state }: { state: string }) {
  return (
    <span className="jp-xz-state" data-state={state}>
      {stateLabels()[state] ?? state}
    </span>
  );
}

/** A bar under its label. With no `max`, it only shows that work goes on. */
export function Bar(props: { label: string; value?: number; max?: number; alarming?: boolean }) {
  return (
    <label className="jp-xz-bar" data-alarming={props.alarming}>
      {props.label}
      <progress value={props.max ? props.value : undefined} max={props.max || undefined} />
    </label>
  );
}

/** Labelled values. Those that are empty are left out. */
export function Facts({ facts }: { facts: [string, React.ReactNode][] }) {
  return (
    <dl className="jp-xz-facts">
      {facts
        .filter(([, value]) => value || value === 0)
        .map(([label, value]) => (
          <React.Fragment key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </React.Fragment>
        ))}
    </dl>
  );
}

export function Table(props: { label: string; columns: string[]; rows: React.ReactNode[][] }) {
  return (
    <table className="jp-xz-table" aria-label={props.label}>
      <thead>
        <tr>
          {props.columns.map(column => (
            <th key={column} scope="col">
              {column}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {props.rows.map((row, index) => (
          <tr key={index}>
            {row.map((cell, column) => (
              <td key={column}>{cell}</td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** Only the chosen page is mounted, so the others make no requests. */
export function Pages(props: {
  label: string;
  pages: [string, React.ReactNode][];
  first?: number;
}) {
  const [chosen, choose] = useState(props.first ?? 0);
  const id = useId();
  const move = (event: React.KeyboardEvent) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) {
      const next = (chosen + step + props.pages.length) % props.pages.length;
      choose(next);
      document.getElementById(`${id}${next}`)?.focus();
    }
  };
  return (
    <>
      <div className="jp-xz-page-tabs" role="tablist" aria-label={props.label}>
        {props.pages.map(([label], index) => (
          <button
            key={label}
            id={`${id}${index}`}
            type="button"
            role="tab"
            aria-selected={index === chosen}
            tabIndex={index === chosen ? 0 : -1}
            onClick={() => choose(index)}
            onKeyDown={move}
          >
            {label}
          </button>
        ))}
      </div>
      <div key={chosen} className="jp-xz-page" role="tabpanel" aria-labelledby={`${id}${chosen}`}>
        {props.pages[chosen]?.[1]}
      </div>
    </>
  );
}
