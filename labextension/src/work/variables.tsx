/** The environment variables and secrets of a machine or task. */
import React from 'react';
import { XzError } from '../api/request';
import { trans } from '../text';
import { ListField } from '../ui/fields';
import type { Binding } from '../ui/form';

export interface Variable {
  name: string;
  value: string;
  /** The hub already has this secret's value, and keeps it unless another is typed. */
  stored?: boolean;
}

/** The rows that were filled in. */
export function filledVariables(rows: Variable[], field: string): Variable[] {
  const filled = rows
    .map(row => ({ ...row, name: row.name.trim() }))
    .filter(r => r.name || r.value);
  const twice = filled.find((row, index) => filled.findIndex(r => r.name === row.name) < index);
  if (twice) {
    throw new XzError(trans.__('%1 is set twice. Remove one.', twice.name), 'bad_input', field);
  }
  return filled;
}

export function VariablesField(props: Binding<Variable[]> & { secret?: boolean }) {
  const { secret } = props;
  return (
    <ListField<Variable>
      {...props}
      label={secret ? trans.__('Secrets') : trans.__('Environment variables')}
      add={secret ? trans.__('Add a secret') : trans.__('Add a variable')}
      blank={{ name: '', value: '' }}
    >
      {(row, change) => (
        <>
          <input
            className="jp-mod-styled"
            aria-label={secret ? trans.__('Secret name') : trans.__('Variable name')}
            placeholder={secret ? 'HF_TOKEN' : trans.__('Name')}
            spellCheck={false}
            value={row.name}
            onChange={event => change({ name: event.target.value, stored: false })}
          />
          <input
            className="jp-mod-styled"
            type={secret ? 'password' : 'text'}
            autoComplete={secret ? 'new-password' : 'off'}
            aria-label={secret ? trans.__('Secret value') : trans.__('Variable value')}
            placeholder={row.stored ? trans.__('Unchanged') : trans.__('Value')}
            spellCheck={false}
            value={row.value}
            onChange={event => change({ value: event.target.value })}
          />
        </>
      )}
    </ListField>
  );
}
