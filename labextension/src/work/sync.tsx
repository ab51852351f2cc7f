/** How the mounts of a machine or task stand against their sources. */
import { refreshIcon } from '@jupyterlab/ui-components';
import React from 'react';
import { machines } from '../api/machines';
import type { Machine, SyncStatus } from '../api/types';
import { trans } from '../text';
import { ActionButton, IconButton } from '../ui/buttons';
import { confirm } from '../ui/form';
import { Hint, Notice, Row } from '../ui/parts';

const LISTED = 5;

function Some({ items }: { items: string[] }) {
  return (
    <ul>
      {items.slice(0, LISTED).map(item => (
        <li key={item}>{item}</li>
      ))}
      {items.length > LISTED && <li>{trans.__('and %1 more', items.length - LISTED)}</li>}
    </ul>
  );
}

export function SyncProblems({ sync: { conflicts, errors } }: { sync: SyncStatus }) {
  return (
    <>
      {conflicts.length > 0 && (
        <Notice level="warning">
          {trans._n(
            'A file changed on both sides. Merge this copy into it, then delete the copy:',
            '%1 files changed on both sides. Merge these copies into them, then delete the copies:',
            conflicts.length,
          )}
          <Some items={conflicts} />
        </Notice>
      )}
      {errors.length > 0 && (
        <Notice level="error">
          {trans.__('Not synced:')}
          <Some items={errors} />
        </Notice>
      )}
    </>
  );
}

function HeldDeletion(props: { machine: string } & SyncStatus['held'][number]) {
  const { machine, mount, files } = props;
  const ask = () =>
    confirm(
      trans.__('Delete at the source'),
      trans.__('Delete'),
      trans.__('%1 files will be deleted from the source of %2, for good.', files, mount),
      () => machines.sync(machine, { deletions: 'confirm', mount }),
    );
  return (
    <Notice level="warning">
      {trans.__('%1 files were deleted in %2. The source still has them.', files, mount)}
      <Row>
        <ActionButton
          label={trans.__('Restore')}
          run={() => machines.sync(machine, { deletions: 'undo', mount })}
        />
        <ActionButton label={trans.__('Delete there too')} run={ask} />
      </Row>
    </Notice>
  );
}

function summary({ sync, mounts }: Machine): string {
  if (sync.pending) {
    return trans._n('%1 change to upload', '%1 changes to upload', sync.pending);
  }
  return sync.errors.length || sync.held.length
    ? trans.__('Sync needs attention')
    : trans._n('%1 mount, in sync', '%1 mounts, in sync', mounts.length);
}

export function MachineSync({ machine }: { machine: Machine }) {
  const { name, sync } = machine;
  const running = machine.state === 'running';
  return (
    <>
      {(sync.pending > 0 || (running && machine.mounts.length > 0)) && (
        <Row>
          <Hint>{summary(machine)}</Hint>
          {running && (
            <IconButton
              label={trans.__('Sync now')}
              icon={refreshIcon}
              run={() => machines.sync(name)}
            />
          )}
        </Row>
      )}
      {sync.held.map(held => (
        <HeldDeletion key={held.mount} machine={name} {...held} />
      ))}
      <SyncProblems sync={sync} />
    </>
  );
}
