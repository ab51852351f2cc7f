import { Notification } from '@jupyterlab/apputils';
import React, { useState } from 'react';
import { storages } from '../api/library';
import type { Storage } from '../api/types';
import { isMine, mayManage } from '../team/me';
import { belongs, Owner, type Whose, WhoseSelect } from '../team/owners';
import { shareAction } from '../team/share';
import { trans } from '../text';
import { type Action, Heading, MoreButton, TextButton } from '../ui/buttons';
import { confirm } from '../ui/form';
import { Card, Facts, Hint, Loaded, Row, Warnings } from '../ui/parts';
import { closeTab, openTab } from '../ui/tabs';
import { usePolled } from '../ui/view';
import { Files } from './Files';

const EMBEDDED = 'embedded';

function StorageView({ storage }: { storage: Storage }) {
  const { ref } = storage;
  return (
    <>
      <Heading title={ref} actions={storageActions(storage)} />
      {ref !== EMBEDDED && <Owner of={storage} />}
      <Facts
        facts={[
          [trans.__('Location'), storage.url],
          [trans.__('Endpoint'), storage.endpoint],
          [trans.__('Region'), storage.region],
          [trans.__('Profile'), storage.profile],
        ]}
      />
      <Files root={ref} list={query => storages.files(ref, query)} />
    </>
  );
}

function storageActions(storage: Storage): Action[] {
  const { ref, default: isDefault } = storage;
  const check = async () => {
    await storages.check(ref);
    Notification.success(trans.__('%1 is reachable.', ref), { autoClose: 5000 });
  };
  const remove = () =>
    confirm(
      trans.__('Delete %1', ref),
      trans.__('Delete'),
      trans.__('Its settings and keys are forgotten. Its files stay where they are.'),
      () => storages.delete(ref).then(() => closeTab('storage', ref)),
    );
  return [
    { label: trans.__('Check the connection'), run: check },
    {
      label: trans.__('Make default'),
      hidden: !isMine(storage) && ref !== EMBEDDED,
      disabled: isDefault,
      run: () => storages.makeDefault(ref),
    },
    ...(ref === EMBEDDED ? [] : [shareAction('storage', storage)]),
    {
      label: trans.__('Delete'),
      hidden: !mayManage(storage),
      disabled: ref === EMBEDDED,
      run: remove,
    },
  ];
}

function StoragePage({ name }: { name: string }) {
  const found = usePolled(() => storages.get(name), '', 30_000);
  return <Loaded from={found}>{storage => <StorageView storage={storage} />}</Loaded>;
}

export function openStorage(name: string): void {
  openTab('storage', name, () => <StoragePage name={name} />);
}

function StorageCard({ storage }: { storage: Storage }) {
  const { name, ref } = storage;
  return (
    <Card label={ref}>
      <Row>
        <h4>
          <TextButton label={name} run={() => openStorage(ref)} />
        </h4>
        {storage.default && <span className="jp-xz-state">{trans.__('Default')}</span>}
        <MoreButton name={ref} actions={storageActions(storage)} />
      </Row>
      <Hint>{ref === EMBEDDED ? trans.__("On the hub's own disk") : storage.url}</Hint>
      {ref !== EMBEDDED && <Owner of={storage} />}
      <Warnings warnings={storage.warnings} />
    </Card>
  );
}

export function Storages() {
  const [whose, setWhose] = useState<Whose>('all');
  return (
    <>
      <WhoseSelect value={whose} onChange={setWhose} />
      <Loaded from={usePolled(storages.list, '', 5000)}>
        {all =>
          all
            .filter(storage => belongs(storage, whose))
            .map(storage => <StorageCard key={storage.ref} storage={storage} />)
        }
      </Loaded>
    </>
  );
}
