/** Labelled controls. */
import { Clipboard } from '@jupyterlab/apputils';
import { Button, closeIcon, copyIcon, HTMLSelect } from '@jupyterlab/ui-components';
import React, { useId } from 'react';
import { trans } from '../text';
import { IconButton } from './buttons';
import type { Binding } from './form';

interface Labelled {
  label: string;
  help?: string;
}

interface ControlProps {
  id: string;
  'aria-describedby'?: string;
  'aria-invalid'?: boolean;
}

export function Field(
  props: Labelled & { invalid?: boolean; children: (control: ControlProps) => React.ReactNode },
) {
  const id = useId();
  const help = props.help && `${id}help`;
  return (
    <div className="jp-xz-field">
      <label htmlFor={id}>{props.label}</label>
      {props.children({ id, 'aria-describedby': help, 'aria-invalid': props.invalid })}
      {help && <small id={help}>{props.help}</small>}
    </div>
  );
}

export function TextField(
  props: Labelled &
    Binding<string> & { placeholder?: string; secret?: boolean; suggestions?: string[] },
) {
  return (
    <Field {...props}>
      {control => (
        <>
          <input
            {...control}
            list={props.suggestions && `${control.id}list`}
            className="jp-mod-styled"
            type={props.secret ? 'password' : 'text'}
            autoComplete={props.secret ? 'new-password' : 'off'}
            spellCheck={false}
            placeholder={props.placeholder}
            value={props.value}
            onChange={event => props.onChange(event.target.value)}
          />
          {props.suggestions && (
            <datalist id={`${control.id}list`}>
              {[...new Set(props.suggestions)].map(text => (
                <option key={text} value={text} />
              ))}
            </datalist>
          )}
        </>
      )}
    </Field>
  );
}

/** Text to take elsewhere. */
export function CopyField({ label, text }: { label: string; text: string }) {
  return (
    <Field label={label}>
      {({ id }) => (
        <div className="jp-xz-row">
          <output id={id} className="jp-xz-line" aria-live="off">
            {text}
          </output>
          <IconButton
            label={trans.__('Copy')}
            icon={copyIcon}
            run={() => Clipboard.copyToSystem(text)}
          />
        </div>
      )}
    </Field>
  );
}

export type Choice<T extends string = string> = [value: T, label: string, heading?: string];

export function Select<T extends string>(
  props: Binding<T> & { choices: Choice<T>[]; label?: string; control?: ControlProps },
) {
  // The value shows even while its choices load, or after its object was deleted.
  const known = props.choices.some(([value]) => value === props.value);
  const choices: Choice[] = known ? props.choices : [...props.choices, [props.value, props.value]];
  const headings = new Set(choices.flatMap(([, , heading]) => heading ?? []));
  const under = (wanted?: string) =>
    choices
      .filter(([, , heading]) => heading === wanted)
      .map(([value, label]) => (
        <option key={value} value={value}>
          {label || value}
        </option>
      ));
  return (
    <HTMLSelect
      {...props.control}
      aria-label={props.label}
      value={props.value}
      onChange={event => props.onChange(event.target.value as T)}
    >
      {under()}
      {[...headings].map(heading => (
        <optgroup key={heading} label={heading}>
          {under(heading)}
        </optgroup>
      ))}
    </HTMLSelect>
  );
}

export function SelectField<T extends string>(
  props: Labelled & Binding<T> & { choices: Choice<T>[] },
) {
  return (
    <Field {...props}>{control => <Select {...props} label={undefined} control={control} />}</Field>
  );
}

export function CheckField(props: { label: string } & Binding<boolean>) {
  return (
    <label className="jp-xz-check">
      <input
        type="checkbox"
        checked={props.value}
        onChange={event => props.onChange(event.target.checked)}
      />
      {props.label}
    </label>
  );
}

export function SearchField(props: { label: string } & Binding<string>) {
  return (
    <input
      className="jp-mod-styled"
      type="search"
      aria-label={props.label}
      placeholder={props.label}
      value={props.value}
      onChange={event => props.onChange(event.target.value)}
    />
  );
}

/** A date and a time in the browser's zone. Its value is empty while it is not whole. */
export function TimeField(props: Labelled & Binding<string>) {
  return (
    <Field {...props}>
      {control => (
        <input
          {...control}
          className="jp-mod-styled"
          type="datetime-local"
          value={props.value}
          onChange={event => props.onChange(event.target.value)}
        />
      )}
    </Field>
  );
}

/** The value of a `TimeField`, as the hub takes it. */
export function withZone(value: string): string | null {
  return value ? new Date(value).toISOString() : null;
}

/** Fields side by side. */
export function Columns({ children }: { children: React.ReactNode }) {
  return <div className="jp-xz-columns">{children}</div>;
}

/** Fields that most people leave alone. */
export function Fold({ label, children }: { label: string; children: React.ReactNode }) {
  return (
    <details className="jp-xz-fold">
      <summary>{label}</summary>
      <div className="jp-xz-fields">{children}</div>
    </details>
  );
}

/** A list that grows and shrinks, with one line of controls for each item. */
export function ListField<T>(
  props: Binding<T[]> & {
    label: string;
    add: string;
    blank: T;
    children: (item: T, change: (changes: Partial<T>) => void) => React.ReactNode;
  },
) {
  const { value, onChange } = props;
  return (
    <fieldset className="jp-xz-list-field" tabIndex={-1} aria-invalid={props.invalid}>
      <legend>{props.label}</legend>
      {value.map((item, index) => (
        <div key={index} className="jp-xz-columns">
          {props.children(item, changes => onChange(value.with(index, { ...item, ...changes })))}
          <IconButton
            label={trans.__('Remove')}
            icon={closeIcon}
            run={() => onChange(value.toSpliced(index, 1))}
          />
        </div>
      ))}
      <Button
        type="button"
        className="jp-xz-button"
        onClick={() => onChange([...value, props.blank])}
      >
        {props.add}
      </Button>
    </fieldset>
  );
}
