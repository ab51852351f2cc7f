/** How the mounts of a machine or task stand against their sources. */
import { refreshIcon } from '@jupyterlab/ui-components';
import React from 'react';
import { machines } from '../api/machines';
import type { Machine, SyncStatus } from '../api/types';
import { mayWrite } from '../team/me';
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

function Conflict({ machine, copy }: { machine: string; copy: string }) {
  const original = copy.replace(/\.conflict-[^/]*-\d{8}T\d{6}Z(-cut)?(-\d+)?(?=[^/]*$)/, '');
  const keep = (label: string, keep: 'mine' | 'theirs', loss: string) => (
    <ActionButton
      label={label}
      run={() =>
        confirm(label, label, loss, () => machines.sync(machine, { conflict: copy, keep }))
      }
    />
  );
  if (/\d{6}Z-cut[^/]*$/.test(copy)) {
    return (
      <Notice level="warning">
        <p>{trans.__('A write to %1 was cut off. The last whole version is kept.', original)}</p>
        {keep(trans.__('Delete the fragment'), 'theirs', trans.__('%1 is deleted.', copy))}
      </Notice>
    );
  }
  return (
    <Notice level="warning">
      <p title={copy}>
        {trans.__(
          '%1 changed both here and at its source. Your version lies beside it.',
          original.replace('/work/mount/', ''),
        )}
      </p>
      <div className="jp-xz-toolbar">
        {keep(
          trans.__('Keep mine'),
          'mine',
          trans.__(
            'Your version replaces %1, here and at the source. The other is lost.',
            original,
          ),
        )}
        {keep(
          trans.__('Keep theirs'),
          'theirs',
          trans.__('Your version, %1, is deleted here and at the source.', copy),
        )}
      </div>
    </Notice>
  );
}

export function needsAttention({ errors, held, conflicts }: SyncStatus): boolean {
  return errors.length + held.length + conflicts.length > 0;
}

export function syncSummary({ sync, mounts }: Machine): string {
  if (sync.pending) {
    return trans._n('%1 change to upload', '%1 changes to upload', sync.pending);
  }
  if (needsAttention(sync)) {
    return trans.__('Sync needs attention');
  }
  return mounts.length
    ? trans._n('%1 mount, in sync', '%1 mounts, in sync', mounts.length)
    : trans.__('No mounts');
}

export function MachineSync({ machine }: { machine: Machine }) {
  const { ref, sync } = machine;
  const running = machine.state === 'running';
  const writer = mayWrite(machine);
  const offered = running && writer ? 2 : 0; // conflicts with buttons. The rest move up.
  return (
    <>
      {(sync.pending > 0 || (running && machine.mounts.length > 0)) && (
        <Row>
          <Hint>{syncSummary(machine)}</Hint>
          {running && writer && (
            <IconButton
              label={trans.__('Sync now')}
              icon={refreshIcon}
              run={() => machines.sync(ref)}
            />
          )}
        </Row>
      )}
      {writer && sync.held.map(held => <HeldDeletion key={held.mount} machine={ref} {...held} />)}
      {sync.conflicts.slice(0, offered).map(copy => (
        <Conflict key={copy} machine={ref} copy={copy} />
      ))}
      <SyncProblems sync={{ ...sync, conflicts: sync.conflicts.slice(offered) }} />
    </>
  );
}
