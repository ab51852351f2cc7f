import React, { useState } from 'react';
import { assets, images } from '../api/library';
import type { Asset, Schemas } from '../api/types';
import { createMachine } from '../machines/form';
import { isMine, mayManage, mayWrite, me } from '../team/me';
import { Owner } from '../team/owners';
import { shareAction } from '../team/share';
import { formatNumber, formatSize, formatTime, trans } from '../text';
import { type Action, ActionButton, LinkButton } from '../ui/buttons';
import { type Choice, Select } from '../ui/fields';
import { confirm } from '../ui/form';
import { Facts, Loaded } from '../ui/parts';
import { closeTab, openTab } from '../ui/tabs';
import { usePolled } from '../ui/view';
import { addAsset, cloneAsset, editAsset, pushImage } from './assetForms';
import { Files } from './Files';
import { uploadInto } from './upload';

type Version = Schemas['Version'];

type Named = Pick<Asset, 'kind' | 'ref'>;

export function openAsset({ kind, ref }: Named): void {
  openTab(kind, ref, () => <AssetView named={{ kind, ref }} />);
}

/** Delete one version, or with none the whole asset. */
function deleteAsset(asset: Asset, version?: Version): Promise<void> {
  const going = version ? [version] : asset.versions;
  const owned = going.filter(({ in_place }) => !in_place);
  const size = owned.reduce((sum, { size_bytes }) => sum + size_bytes, 0);
  const loss = [
    owned.length > 0 &&
      trans._n(
        '%1 version (%2) is deleted for good.',
        '%1 versions (%2) are deleted for good.',
        owned.length,
        formatSize(size),
      ),
    owned.length < going.length &&
      trans.__('Files that were registered where they lie stay there.'),
  ];
  return confirm(
    trans.__('Delete %1', version ? `${asset.ref}:${version.version}` : asset.ref),
    trans.__('Delete'),
    loss.filter(Boolean).join(' '),
    async () => {
      await assets.delete(asset, version?.version);
      if (going.length === asset.versions.length) {
        closeTab(asset.kind, asset.ref);
      }
    },
  );
}

export function assetActions(asset: Asset): Action[] {
  return [
    {
      label: trans.__('Add a version'),
      hidden: !isMine(asset),
      run: () => addAsset(asset.kind, asset.ref),
    },
    { label: trans.__('Edit'), hidden: !mayWrite(asset), run: () => editAsset(asset) },
    shareAction(asset.kind, asset),
    { label: trans.__('Delete'), hidden: !mayManage(asset), run: () => deleteAsset(asset) },
  ];
}

function seal(asset: Asset, version: string): Promise<void> {
  return confirm(
    trans.__('Seal %1', `${asset.ref}:${version}`),
    trans.__('Seal'),
    trans.__('A sealed version mounts read-only and cannot be unsealed. You can still clone it.'),
    () => assets.seal(asset, version),
  );
}

function VersionFiles({ asset, version: { version, sealed } }: { asset: Asset; version: Version }) {
  return (
    <Files
      root={`${asset.ref}:${version}`}
      list={query => assets.files(asset, { ...query, version })}
      address={path => assets.fileAddress(asset, { version, path })}
      actions={path => (
        <>
          <ActionButton
            label={trans.__('Upload')}
            hidden={!mayWrite(asset)}
            disabled={sealed}
            run={() => uploadInto(asset, version, path)}
          />
          <LinkButton
            label={trans.__('Download')}
            href={assets.archiveAddress(asset, { version, path })}
          />
          <ActionButton label={trans.__('Clone')} run={() => cloneAsset(asset, version, path)} />
        </>
      )}
    />
  );
}

function ImageActions({ image, stored }: { image: string; stored: boolean }) {
  return (
    <>
      <ActionButton primary label={trans.__('New machine')} run={() => createMachine({ image })} />
      {stored && me.admin && <ActionButton label={trans.__('Push')} run={() => pushImage(image)} />}
      {stored && <LinkButton label={trans.__('Export')} href={images.exportAddress(image)} />}
    </>
  );
}

function Versions({ asset }: { asset: Asset }) {
  const [chosen, choose] = useState('');
  const version = asset.versions.find(one => one.version === chosen) ?? asset.versions.at(-1);
  if (!version) {
    return null;
  }
  const choices = asset.versions.map((one): Choice => [one.version, one.version]).reverse();
  const image = asset.kind === 'image';
  const detail = (key: string) => {
    const value = version.details[key];
    return typeof value === 'string' && value;
  };
  return (
    <>
      <div className="jp-xz-toolbar jp-xz-divided">
        <h3>{trans.__('Version')}</h3>
        <Select
          label={trans.__('Version')}
          value={version.version}
          onChange={choose}
          choices={choices}
        />
        <span className="jp-xz-last" />
        {image ? (
          <ImageActions image={`${asset.ref}:${version.version}`} stored={!detail('reference')} />
        ) : (
          <ActionButton
            label={version.sealed ? trans.__('Sealed') : trans.__('Seal')}
            hidden={!version.sealed && !mayManage(asset)}
            disabled={version.sealed}
            run={() => seal(asset, version.version)}
          />
        )}
        <ActionButton
          label={trans.__('Delete version')}
          hidden={!mayManage(asset)}
          run={() => deleteAsset(asset, version)}
        />
      </div>
      <Facts
        facts={[
          [trans.__('Source'), version.source],
          [trans.__('Created'), formatTime(version.created_at)],
          [trans.__('Size'), version.size_bytes > 0 && formatSize(version.size_bytes)],
          [trans.__('Files'), !image && formatNumber(version.files)],
          [trans.__('Storage'), version.storage],
          [trans.__('Location'), version.url ?? detail('reference')],
          [trans.__('Saved from the machine'), detail('machine')],
          [trans.__('Based on'), detail('from')],
          [trans.__('Cloned from'), detail('cloned_from')],
          [trans.__('Git commit'), detail('commit')],
        ]}
      />
      {!image && <VersionFiles key={version.version} asset={asset} version={version} />}
    </>
  );
}

function AssetView({ named }: { named: Named }) {
  // Reading an asset counts its files, which in a bucket costs money.
  return (
    <Loaded from={usePolled(() => assets.get(named), '', 60_000)}>
      {asset => (
        <>
          <div className="jp-xz-toolbar">
            <h2>{asset.ref}</h2>
            <span className="jp-xz-last" />
            {assetActions(asset).map(action => (
              <ActionButton key={action.label} {...action} />
            ))}
          </div>
          <Owner of={asset} />
          <Facts
            facts={[
              [trans.__('Description'), asset.description],
              [trans.__('Tags'), asset.tags.join(', ')],
              [trans.__('Type'), asset.type],
              [trans.__('Use'), asset.use],
              [
                trans.__('Size limit'),
                asset.size_limit_bytes && formatSize(asset.size_limit_bytes),
              ],
              [trans.__('Used by'), asset.used_by.join(', ')],
            ]}
          />
          <Versions asset={asset} />
        </>
      )}
    </Loaded>
  );
}
