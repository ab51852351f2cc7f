import React from 'react';
import { machines } from '../api/machines';
import { trans } from '../text';
import { xzIcon } from '../ui/icons';
import { usePolled } from '../ui/view';
import { needsAttention, syncSummary } from '../work/sync';

/** In the status bar of a machine: whether what was written to its mounts is safe. */
export function SyncItem({ name, onClick }: { name: string; onClick: () => void }) {
  const { value: machine, error } = usePolled(() => machines.get(name), '', 3000);
  const text = error ? trans.__('Sync state unknown') : machine && syncSummary(machine);
  const alarming = Boolean(error ?? (machine && needsAttention(machine.sync)));
  return (
    <button type="button" title={error?.message} data-alarming={alarming} onClick={onClick}>
      <xzIcon.react tag="span" />
      {[name, text].filter(Boolean).join(': ')}
    </button>
  );
}
