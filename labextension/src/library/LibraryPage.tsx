import React, { useState } from 'react';
import { assets } from '../api/library';
import type { Asset, AssetKind } from '../api/types';
import { isMine, isPreset, me } from '../team/me';
import { Owner, sharedLabel } from '../team/owners';
import { formatSize, trans } from '../text';
import { ActionButton, IconButton, MoreButton, TextButton } from '../ui/buttons';
import { type Choice, Columns, SearchField, Select } from '../ui/fields';
import { starIcon, starredIcon } from '../ui/icons';
import { Card, Hint, Loaded, Row } from '../ui/parts';
import { usePolled } from '../ui/view';
import { addAsset } from './assetForms';
import { assetActions, openAsset } from './AssetView';
import { addStorage } from './storageForm';
import { Storages } from './Storages';

function AssetCard({ asset }: { asset: Asset }) {
  const { name, ref, favorite } = asset;
  const newest = asset.versions.at(-1);
  const facts = newest && [
    newest.version,
    newest.size_bytes > 0 && formatSize(newest.size_bytes),
    newest.source,
    newest.sealed && asset.kind !== 'image' && trans.__('sealed'),
  ];
  return (
    <Card label={ref}>
      <Row>
        <h4>
          <TextButton label={name} run={() => openAsset(asset)} />
        </h4>
        <IconButton
          label={favorite ? trans.__('Remove from favorites') : trans.__('Add to favorites')}
          icon={favorite ? starredIcon : starIcon}
          run={() => assets.edit(asset, { favorite: !favorite })}
        />
        <MoreButton name={ref} actions={assetActions(asset)} />
      </Row>
      <Hint>{facts?.filter(Boolean).join(' · ')}</Hint>
      {!isPreset(asset) && <Owner of={asset} />}
      {asset.description && <p className="jp-xz-brief">{asset.description}</p>}
    </Card>
  );
}

const FILTERS = {
  all: () => true,
  favorites: (asset: Asset) => asset.favorite,
  own: (asset: Asset) => !isPreset(asset) && isMine(asset),
  shared: (asset: Asset) => !isPreset(asset) && !isMine(asset),
  presets: isPreset,
};

function Assets({ kind }: { kind: AssetKind }) {
  const [search, setSearch] = useState('');
  const [filter, setFilter] = useState<keyof typeof FILTERS>('all');
  const listed = usePolled(() => assets.list(kind), kind, 5000);
  const matches = ({ ref, description, tags, type, use }: Asset) =>
    [ref, description, type, use, ...tags].some(text =>
      text.toLowerCase().includes(search.trim().toLowerCase()),
    );
  const rank = (asset: Asset) => (asset.favorite ? 0 : isPreset(asset) ? 3 : isMine(asset) ? 1 : 2);
  const shared: Choice<'shared'>[] = me.team ? [['shared', sharedLabel()]] : [];
  const found = listed.value?.filter(FILTERS[filter]).filter(matches);
  return (
    <>
      <Columns>
        <SearchField label={trans.__('Search')} value={search} onChange={setSearch} />
        <Select
          label={trans.__('Show')}
          value={filter}
          onChange={setFilter}
          choices={[
            ['all', trans.__('All')],
            ['favorites', trans.__('Favorites')],
            ['own', trans.__('Mine')],
            ...shared,
            ['presets', trans.__('Presets')],
          ]}
        />
      </Columns>
      <Loaded from={listed}>
        {all =>
          found?.length ? (
            found
              .sort((a, b) => rank(a) - rank(b))
              .map(asset => <AssetCard key={asset.ref} asset={asset} />)
          ) : (
            <Hint>
              {all.length
                ? trans.__('Nothing matches.')
                : trans.__('Nothing here yet. What you add can be mounted in machines and tasks.')}
            </Hint>
          )
        }
      </Loaded>
    </>
  );
}

export function LibraryPage() {
  const [shelf, setShelf] = useState<AssetKind | 'storage'>('dataset');
  return (
    <>
      <Row>
        <Select
          label={trans.__('Kind')}
          value={shelf}
          onChange={setShelf}
          choices={[
            ['dataset', trans.__('Datasets')],
            ['model', trans.__('Models')],
            ['code', trans.__('Code packages')],
            ['image', trans.__('Images')],
            ['storage', trans.__('Storages')],
          ]}
        />
        <ActionButton
          primary
          label={trans.__('Add')}
          run={() => (shelf === 'storage' ? addStorage() : addAsset(shelf))}
        />
      </Row>
      {shelf === 'storage' ? <Storages /> : <Assets kind={shelf} />}
    </>
  );
}
