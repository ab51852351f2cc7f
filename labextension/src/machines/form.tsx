import React from 'react';
import { machines } from '../api/machines';
import { DRY_RUN } from '../api/request';
import type { Machine } from '../api/types';
import { firstQueue, FlavorField, QueueField } from '../compute/forms';
import { Room } from '../compute/Room';
import { trans } from '../text';
import { type Choice, Columns, Fold, SelectField, TextField } from '../ui/fields';
import { type Form, optional, showForm } from '../ui/form';
import { ImageField, workDraft, type WorkDraft, workRequest } from '../work/draft';
import { MountsField } from '../work/mounts';
import { VariablesField } from '../work/variables';

const UNNAMED = 'not-named-yet'; // so that the other fields are checked first

interface Draft extends WorkDraft {
  name: string;
  ide: Machine['spec']['ide'];
  cache_size: string;
  cache_keep: string;
  idle_stop: string;
}

export const IDES = { jupyterlab: 'JupyterLab', vscode: 'VS Code' };

function Fields({ form }: { form: Form<Draft> }) {
  return (
    <>
      <Columns>
        <SelectField
          label={trans.__('Opens in')}
          choices={Object.entries(IDES) as Choice<Draft['ide']>[]}
          {...form.bind('ide')}
        />
        <ImageField {...form.bind('image')} />
      </Columns>
      <Columns>
        <QueueField {...form.bind('queue')} />
        <FlavorField {...form.bind('flavor')} />
      </Columns>
      <Room queue={form.draft.queue} flavor={form.draft.flavor} />
      <MountsField {...form.bind('mounts')} />
      <Fold label={trans.__('Cache, idle stop and variables')}>
        <Columns>
          <TextField label={trans.__('Cache size')} {...form.bind('cache_size')} />
          <TextField label={trans.__('Keep cache after a stop')} {...form.bind('cache_keep')} />
        </Columns>
        <TextField
          label={trans.__('Stop when idle for')}
          help={trans.__(
            'Such as 30m or 4h. Running cells, terminal work and training count as activity.',
          )}
          placeholder={trans.__('Never')}
          {...form.bind('idle_stop')}
        />
        <VariablesField {...form.bind('env')} />
        <VariablesField secret {...form.bind('secrets')} />
      </Fold>
    </>
  );
}

function toRequest(draft: Draft) {
  const { ide, cache_size, cache_keep } = draft;
  return {
    ...workRequest(draft),
    ide,
    cache_size,
    cache_keep,
    idle_stop: optional(draft.idle_stop),
  };
}

/** `preset` fills in fields, such as the image to start from. */
export async function createMachine(preset: Partial<Draft> = {}): Promise<void> {
  const defaults = {
    image: 'host',
    queue: await firstQueue(),
    cache_size: '50GiB',
    cache_keep: '5d',
  };
  return showForm<Draft>({
    title: trans.__('New machine'),
    accept: trans.__('Create'),
    initial: { ...workDraft(), ...defaults, name: '', ide: 'jupyterlab', idle_stop: '', ...preset },
    fields: form => (
      <>
        <TextField label={trans.__('Name')} {...form.bind('name')} />
        <Fields form={form} />
      </>
    ),
    check: draft =>
      machines.create({ ...toRequest(draft), name: draft.name.trim() || UNNAMED }, DRY_RUN),
    submit: draft => machines.create({ ...toRequest(draft), name: draft.name.trim() }),
  });
}

export function editMachine(machine: Machine): Promise<void> {
  const { name, ref, spec } = machine;
  const { ide, cache_size, cache_keep } = spec;
  return showForm<Draft>({
    title: trans.__('Edit %1', ref),
    accept: trans.__('Save'),
    initial: {
      ...workDraft(spec),
      name,
      ide,
      cache_size,
      cache_keep,
      idle_stop: spec.idle_stop ?? '',
    },
    fields: form => <Fields form={form} />,
    check: draft => machines.edit(ref, toRequest(draft), DRY_RUN),
    submit: draft => machines.edit(ref, toRequest(draft)),
  });
}
