import React from 'react';
import { machines } from '../api/machines';
import type { Machine } from '../api/types';
import { ideAddress } from '../place';
import { saveFiles, saveImage } from '../saves/forms';
import { startTraining } from '../tasks/form';
import { isMine, mayManage, mayWrite } from '../team/me';
import { Owner } from '../team/owners';
import { shareAction } from '../team/share';
import { formatSize, formatTime, trans } from '../text';
import { type Action, ActionButton, LinkButton, MoreButton } from '../ui/buttons';
import { Bar, Card, Hint, Notice, Row, State, Warnings } from '../ui/parts';
import { MachineSync } from '../work/sync';
import { deleteMachine, showConfiguration, stopMachine } from './dialogs';
import { editMachine, IDES } from './form';

function machineActions(machine: Machine) {
  const { ref, state } = machine;
  const off = state === 'stopped' || state === 'failed';
  const running = state === 'running';
  const offer =
    (allowed: boolean) =>
    (label: string, enabled: boolean, run: Action['run']): Action => ({
      label,
      hidden: !allowed,
      disabled: !enabled,
      run,
    });
  const [read, write] = [offer(true), offer(mayWrite(machine))];
  const [manage, own] = [offer(mayManage(machine)), offer(isMine(machine))];
  return {
    start: write(trans.__('Start'), off, () => machines.start(ref)),
    stop: write(trans.__('Stop'), running || state === 'starting', () => stopMachine(ref)),
    train: own(trans.__('Start training'), true, () => startTraining(ref)),
    image: own(trans.__('Save as image'), running, () => saveImage(ref)),
    model: own(trans.__('Save to models'), running, () => saveFiles('model', ref)),
    code: own(trans.__('Save to code package'), running, () => saveFiles('code', ref)),
    view: read(trans.__('View configuration'), true, () => showConfiguration(machine)),
    share: shareAction('machine', machine),
    edit: manage(trans.__('Edit'), off, () => editMachine(machine)),
    delete: manage(trans.__('Delete'), off, () => deleteMachine(machine)),
  };
}

function Status({ machine }: { machine: Machine }) {
  const { used_bytes: used, limit_bytes: limit, expires_at: expiry } = machine.cache;
  return (
    <>
      <Row>
        <h4>{machine.name}</h4>
        <State state={machine.state} />
      </Row>
      <Hint>
        {[IDES[machine.spec.ide], machine.image, machine.queue, machine.spec.flavor, machine.node]
          .filter(Boolean)
          .join(' · ')}
      </Hint>
      <Owner of={machine} />
      {machine.state === 'failed' ? (
        <Notice level="error">{machine.reason}</Notice>
      ) : (
        <Hint>{machine.reason}</Hint>
      )}
      <Bar
        label={trans.__('Cache: %1 of %2', formatSize(used), formatSize(limit))}
        value={used}
        max={limit}
        alarming={used >= 0.9 * limit}
      />
      <Hint>{expiry && trans.__('Cache kept until %1', formatTime(expiry))}</Hint>
      <MachineSync machine={machine} />
      <Warnings warnings={machine.warnings} />
    </>
  );
}

export function MachineCard({ machine }: { machine: Machine }) {
  const { start, stop, ...rest } = machineActions(machine);
  const running = machine.state === 'running';
  return (
    <Card label={machine.ref}>
      <Status machine={machine} />
      <Row>
        {running && mayWrite(machine) && (
          <LinkButton primary label={trans.__('Open')} href={ideAddress(machine)} />
        )}
        <ActionButton {...(start.disabled ? stop : start)} />
        <MoreButton name={machine.ref} actions={Object.values(rest)} />
      </Row>
    </Card>
  );
}

/** The machine that this JupyterLab runs in. */
export function ThisMachineCard({ machine }: { machine: Machine }) {
  const actions = machineActions(machine);
  return (
    <Card label={machine.ref}>
      <Status machine={machine} />
      <Row>
        <ActionButton primary {...actions.train} />
        <ActionButton {...actions.stop} />
        <MoreButton name={machine.ref} actions={[actions.view, actions.share]} />
      </Row>
      <div className="jp-xz-toolbar">
        <ActionButton {...actions.image} />
        <ActionButton {...actions.model} />
        <ActionButton {...actions.code} />
      </div>
    </Card>
  );
}
