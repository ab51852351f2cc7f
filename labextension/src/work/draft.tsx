/** The part of a form that machines and tasks share. */
import React from 'react';
import { assets } from '../api/library';
import type { MachineSpec, TaskSpec } from '../api/types';
import { me } from '../team/me';
import { shelved } from '../team/owners';
import { trans } from '../text';
import { type Choice, SelectField } from '../ui/fields';
import { type Binding, optional } from '../ui/form';
import { useChoices } from '../ui/view';
import { mountReferences, type MountRow, mountRows } from './mounts';
import { filledVariables, type Variable } from './variables';

export interface WorkDraft {
  image: string;
  queue: string;
  flavor: string;
  mounts: MountRow[];
  env: Variable[];
  secrets: Variable[];
}

export function workDraft(spec?: MachineSpec | TaskSpec): WorkDraft {
  return {
    image: spec?.image ?? '',
    queue: spec?.queue ?? '',
    flavor: spec?.flavor ?? '',
    mounts: spec ? mountRows(spec) : [],
    env: Object.entries(spec?.env ?? {}).map(([name, value]) => ({ name, value })),
    secrets: (spec?.secrets ?? []).map(name => ({ name, value: '', stored: true })),
  };
}

export function workRequest(draft: WorkDraft) {
  const values = (rows: Variable[]) => Object.fromEntries(rows.map(row => [row.name, row.value]));
  const secrets = filledVariables(draft.secrets, 'secrets');
  return {
    image: optional(draft.image),
    queue: optional(draft.queue),
    flavor: optional(draft.flavor),
    ...mountReferences(draft.mounts),
    env: values(filledVariables(draft.env, 'env')),
    secrets: secrets.map(secret => secret.name),
    secret_values: values(secrets.filter(secret => secret.value)),
  };
}

export function ImageField(props: Binding<string> & { unset?: string }) {
  const saved = shelved(
    useChoices(() => assets.list('image')),
    ({ ref, versions }) => versions.toReversed().map(({ version }) => `${ref}:${version}`),
  );
  const host = me.team
    ? trans.__("The queue's default")
    : trans.__("host (this computer's Python)");
  const choices: Choice[] = [['host', host], ...saved];
  if (props.unset) {
    choices.unshift(['', props.unset]);
  }
  return <SelectField {...props} label={trans.__('Image')} choices={choices} />;
}
