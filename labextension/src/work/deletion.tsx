import React from 'react';
import type { Machine, Task } from '../api/types';
import { trans } from '../text';
import { CheckField } from '../ui/fields';
import { showForm } from '../ui/form';

/** The hub keeps a machine or task that holds unsynced writes, unless the user gives them up. */
export function confirmDeletion(
  { ref, sync }: Machine | Task,
  loss: string,
  remove: (force: boolean) => Promise<unknown>,
): Promise<void> {
  const giveUp = trans._n(
    'Give up %1 change that has not reached its storage',
    'Give up %1 changes that have not reached their storage',
    sync.pending,
  );
  return showForm({
    title: trans.__('Delete %1', ref),
    accept: trans.__('Delete'),
    destructive: true,
    initial: { force: false },
    fields: form => (
      <>
        <p>{loss}</p>
        {sync.pending > 0 && <CheckField label={giveUp} {...form.bind('force')} />}
      </>
    ),
    submit: ({ force }) => remove(force),
  });
}
