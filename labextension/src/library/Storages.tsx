import { Notification } from '@jupyterlab/apputils';
import React from 'react';
import { storages } from '../api/library';
import type { Storage } from '../api/types';
import { trans } from '../text';
import { type Action, Heading, MoreButton, TextButton } from '../ui/buttons';
import { confirm } from '../ui/form';
import { Card, Facts, Hint, Loaded, Row, Warnings } from '../ui/parts';
import { closeTab, openTab } from '../ui/tabs';
import { usePolled } from '../ui/view';
import { Files } from './Files';

function StorageView({ storage }: { storage: Storage }) {
  const { name } = storage;
  return (
    <>
      <Heading title={name} actions={storageActions(storage)} />
      <Facts
        facts={[
          [trans.__('Location'), storage.url],
          [trans.__('Endpoint'), storage.endpoint],
          [trans.__('Region'), storage.region],
          [trans.__('Profile'), storage.profile],
        ]}
      />
      <Files root={name} list={query => storages.files(name, query)} />
    </>
  );
}

function storageActions({ name, default: isDefault }: Storage): Action[] {
  const check = async () => {
    await storages.check(name);
    Notification.success(trans.__('%1 is reachable.', name), { autoClose: 5000 });
  };
  const remove = () =>
    confirm(
      trans.__('Delete %1', name),
      trans.__('Delete'),
      trans.__('Its settings and keys are forgotten. Its files stay where they are.'),
      () => storages.delete(name).then(() => closeTab('storage', name)),
    );
  return [
    { label: trans.__('Check the connection'), run: check },
    { label: trans.__('Make default'), disabled: isDefault, run: () => storages.makeDefault(name) },
    { label: trans.__('Delete'), disabled: name === 'embedded', run: remove },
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
  const { name } = storage;
  return (
    <Card label={name}>
      <Row>
        <h4>
          <TextButton label={name} run={() => openStorage(name)} />
        </h4>
        {storage.default && <span className="jp-xz-state">{trans.__('Default')}</span>}
        <MoreButton name={name} actions={storageActions(storage)} />
      </Row>
      <Hint>{name === 'embedded' ? trans.__("On the hub's own disk") : storage.url}</Hint>
      <Warnings warnings={storage.warnings} />
    </Card>
  );
}

export function Storages() {
  return (
    <Loaded from={usePolled(storages.list, '', 5000)}>
      {all => all.map(storage => <StorageCard key={storage.name} storage={storage} />)}
    </Loaded>
  );
}
