import React from 'react';
import { machines } from '../api/machines';
import type { Machine } from '../api/types';
import { ideAddress } from '../place';
import { saveFiles, saveImage } from '../saves/forms';
import { startTraining } from '../tasks/form';
import { formatSize, formatTime, trans } from '../text';
import { type Action, ActionButton, LinkButton, MoreButton } from '../ui/buttons';
import { Bar, Card, Hint, Notice, Row, State, Warnings } from '../ui/parts';
import { MachineSync } from '../work/sync';
import { deleteMachine, showConfiguration, stopMachine } from './dialogs';
import { editMachine, IDES } from './form';

function machineActions(machine: Machine) {
  const { name, state } = machine;
  const off = state === 'stopped' || state === 'failed';
  const running = state === 'running';
  const action = (label: string, enabled: boolean, run: Action['run']): Action => ({
    label,
    disabled: !enabled,
    run,
  });
  return {
    start: action(trans.__('Start'), off, () => machines.start(name)),
    stop: action(trans.__('Stop'), running || state === 'starting', () => stopMachine(name)),
    train: action(trans.__('Start training'), true, () => startTraining(name)),
    image: action(trans.__('Save as image'), running, () => saveImage(name)),
    model: action(trans.__('Save to models'), running, () => saveFiles('model', name)),
    code: action(trans.__('Save to code package'), running, () => saveFiles('code', name)),
    view: action(trans.__('View configuration'), true, () => showConfiguration(machine)),
    edit: action(trans.__('Edit'), off, () => editMachine(machine)),
    delete: action(trans.__('Delete'), off, () => deleteMachine(machine)),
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
    <Card label={machine.name}>
      <Status machine={machine} />
      <Row>
        {running && <LinkButton primary label={trans.__('Open')} href={ideAddress(machine)} />}
        <ActionButton {...(start.disabled ? stop : start)} />
        <MoreButton name={machine.name} actions={Object.values(rest)} />
      </Row>
    </Card>
  );
}

/** The machine that this JupyterLab runs in. */
export function ThisMachineCard({ machine }: { machine: Machine }) {
  const actions = machineActions(machine);
  return (
    <Card label={machine.name}>
      <Status machine={machine} />
      <Row>
        <ActionButton primary {...actions.train} />
        <ActionButton {...actions.stop} />
        <MoreButton name={machine.name} actions={[actions.view]} />
      </Row>
      <div className="jp-xz-toolbar">
        <ActionButton {...actions.image} />
        <ActionButton {...actions.model} />
        <ActionButton {...actions.code} />
      </div>
    </Card>
  );
}
