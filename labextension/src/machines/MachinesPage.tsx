import React, { useState } from 'react';
import { machines } from '../api/machines';
import type { Machine } from '../api/types';
import { thisMachine } from '../place';
import { belongs, type Whose, WhoseSelect } from '../team/owners';
import { trans } from '../text';
import { ActionButton } from '../ui/buttons';
import { Columns, SearchField, Select } from '../ui/fields';
import { Hint, Loaded } from '../ui/parts';
import { usePolled } from '../ui/view';
import { createMachine } from './form';
import { MachineCard } from './MachineCard';

export function MachinesPage() {
  const [search, setSearch] = useState('');
  const [which, setWhich] = useState('all');
  const [whose, setWhose] = useState<Whose>('all');
  const others = usePolled(async () =>
    (await machines.list()).filter(machine => machine.ref !== thisMachine),
  );
  const matches = (machine: Machine) =>
    belongs(machine, whose) &&
    [machine.ref, machine.image, machine.queue].some(text =>
      text.toLowerCase().includes(search.trim().toLowerCase()),
    ) &&
    ['all', ['stopped', 'failed'].includes(machine.state) ? 'stopped' : 'running'].includes(which);
  const empty = thisMachine
    ? trans.__('You have no other machines.')
    : trans.__(
        'No machines yet. A machine is a JupyterLab or a VS Code with its own packages, cache and mounts.',
      );
  return (
    <>
      <ActionButton primary label={trans.__('New machine')} run={() => createMachine()} />
      <Loaded from={others}>
        {all =>
          all.length ? (
            <>
              <Columns>
                <SearchField label={trans.__('Search')} value={search} onChange={setSearch} />
                <Select
                  label={trans.__('Which machines')}
                  value={which}
                  onChange={setWhich}
                  choices={[
                    ['all', trans.__('All')],
                    ['running', trans.__('Running')],
                    ['stopped', trans.__('Stopped')],
                  ]}
                />
              </Columns>
              <WhoseSelect value={whose} onChange={setWhose} />
              {all.filter(matches).map(machine => (
                <MachineCard key={machine.ref} machine={machine} />
              ))}
              <Hint>{!all.some(matches) && trans.__('Nothing matches.')}</Hint>
            </>
          ) : (
            <Hint>{empty}</Hint>
          )
        }
      </Loaded>
    </>
  );
}
