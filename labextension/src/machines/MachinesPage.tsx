import React from 'react';
import { machines } from '../api/machines';
import { thisMachine } from '../place';
import { trans } from '../text';
import { ActionButton } from '../ui/buttons';
import { Hint, Loaded } from '../ui/parts';
import { usePolled } from '../ui/view';
import { createMachine } from './form';
import { MachineCard } from './MachineCard';

export function MachinesPage() {
  const others = usePolled(async () =>
    (await machines.list()).filter(machine => machine.name !== thisMachine),
  );
  const empty = thisMachine
    ? trans.__('You have no other machines.')
    : trans.__(
        'No machines yet. A machine is a JupyterLab with its own packages, cache and mounts.',
      );
  return (
    <>
      <ActionButton primary label={trans.__('New machine')} run={() => createMachine()} />
      <Loaded from={others}>
        {found =>
          found.length ? (
            found.map(machine => <MachineCard key={machine.name} machine={machine} />)
          ) : (
            <Hint>{empty}</Hint>
          )
        }
      </Loaded>
    </>
  );
}
