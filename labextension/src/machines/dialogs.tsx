/** Looking at a machine's configuration, and ending or deleting it. */
import { Dialog, showDialog } from '@jupyterlab/apputils';
import React from 'react';
import { machines } from '../api/machines';
import { saves } from '../api/saves';
import type { Machine } from '../api/types';
import { thisMachine } from '../place';
import { waitForSave } from '../saves/progress';
import { isMine } from '../team/me';
import { formatSize, formatTime, trans } from '../text';
import { CheckField, TextField } from '../ui/fields';
import { showForm } from '../ui/form';
import { Facts, Notice, Warnings } from '../ui/parts';
import { confirmDeletion } from '../work/deletion';
import { workFacts } from '../work/facts';
import { SyncProblems } from '../work/sync';
import { IDES } from './form';

export function showConfiguration(machine: Machine): Promise<unknown> {
  const { spec } = machine;
  const facts: [string, React.ReactNode][] = [
    [trans.__('Opens in'), IDES[spec.ide]],
    ...workFacts(machine),
    [trans.__('Accelerators'), machine.accelerators.join(', ')],
    [trans.__('Cache size'), spec.cache_size],
    [trans.__('Keep cache after a stop'), spec.cache_keep],
    [trans.__('Stop when idle for'), spec.idle_stop ?? trans.__('Never')],
    [trans.__('Created'), formatTime(machine.created_at)],
  ];
  return showDialog({
    title: trans.__('Configuration of %1', machine.ref),
    body: <Facts facts={facts} />,
    buttons: [Dialog.okButton({ label: trans.__('Close') })],
  });
}

export async function stopMachine(name: string): Promise<void> {
  const machine = await machines.get(name);
  const { spec, state, sync, warnings } = machine;
  await showForm({
    title: trans.__('Stop the machine %1', name),
    accept: trans.__('Stop'),
    destructive: true,
    initial: { save: false, name: machine.name },
    fields: form => (
      <>
        <p>
          {trans.__(
            'Its kernels and terminals end, and its tasks go on. /work/cache is kept for %1.',
            spec.cache_keep,
          )}
        </p>
        {name === thisMachine && (
          <Notice level="warning">
            {trans.__('This page runs in that machine. Save your open files first.')}
          </Notice>
        )}
        {sync.pending > 0 && (
          <Notice level="info">
            {trans._n('%1 change uploads first.', '%1 changes upload first.', sync.pending)}
          </Notice>
        )}
        <Warnings warnings={warnings} />
        <SyncProblems sync={sync} />
        {state === 'running' && isMine(machine) && (
          <CheckField label={trans.__('Save as image first')} {...form.bind('save')} />
        )}
        {form.draft.save && <TextField label={trans.__('Image name')} {...form.bind('name')} />}
      </>
    ),
    submit: async (draft, submission) => {
      if (draft.save) {
        const save = await saves.create({ kind: 'image', machine: name, name: draft.name.trim() });
        await waitForSave(save, submission);
      }
      await machines.stop(name);
    },
  });
}

export function deleteMachine(machine: Machine): Promise<void> {
  return confirmDeletion(
    machine,
    trans.__(
      'Its /work/cache (%1) and the packages installed in it are deleted. /work/share, the Library and its tasks stay.',
      formatSize(machine.cache.used_bytes),
    ),
    force => machines.delete(machine.ref, force),
  );
}
