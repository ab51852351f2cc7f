import React from 'react';
import { machines } from '../api/machines';
import type { Machine } from '../api/types';
import { FlavorField, QueueField } from '../compute/forms';
import { trans } from '../text';
import { Columns, Fold, TextField } from '../ui/fields';
import { type Form, optional, showForm } from '../ui/form';
import { ImageField, workDraft, type WorkDraft, workRequest } from '../work/draft';
import { MountsField } from '../work/mounts';
import { VariablesField } from '../work/variables';

interface Draft extends WorkDraft {
  name: string;
  cache_size: string;
  cache_keep: string;
  idle_stop: string;
}

function Fields({ form }: { form: Form<Draft> }) {
  return (
    <>
      <ImageField {...form.bind('image')} />
      <Columns>
        <QueueField {...form.bind('queue')} />
        <FlavorField {...form.bind('flavor')} />
      </Columns>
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
  const { cache_size, cache_keep } = draft;
  return { ...workRequest(draft), cache_size, cache_keep, idle_stop: optional(draft.idle_stop) };
}

/** `preset` fills in fields, such as the image to start from. */
export function createMachine(preset: Partial<Draft> = {}): Promise<void> {
  const defaults = { image: 'host', queue: 'local', cache_size: '50GiB', cache_keep: '5d' };
  return showForm<Draft>({
    title: trans.__('New machine'),
    accept: trans.__('Create'),
    initial: { ...workDraft(), ...defaults, name: '', idle_stop: '', ...preset },
    fields: form => (
      <>
        <TextField label={trans.__('Name')} {...form.bind('name')} />
        <Fields form={form} />
      </>
    ),
    submit: draft => machines.create({ ...toRequest(draft), name: draft.name.trim() }),
  });
}

export function editMachine({ name, spec }: Machine): Promise<void> {
  const { cache_size, cache_keep } = spec;
  return showForm<Draft>({
    title: trans.__('Edit %1', name),
    accept: trans.__('Save'),
    initial: { ...workDraft(spec), name, cache_size, cache_keep, idle_stop: spec.idle_stop ?? '' },
    fields: form => <Fields form={form} />,
    submit: draft => machines.edit(name, toRequest(draft)),
  });
}
