import React from 'react';
import { assets, images, storages } from '../api/library';
import type { Asset, AssetKind } from '../api/types';
import { announceSave } from '../saves/progress';
import { mayManage, mayWrite } from '../team/me';
import { shelved } from '../team/owners';
import { trans } from '../text';
import { type Choice, Columns, Fold, SelectField, TextField } from '../ui/fields';
import { type Binding, optional, showForm, type Subform } from '../ui/form';
import { Hint } from '../ui/parts';
import { useChoices } from '../ui/view';
import { FilesField, requireFiles, upload } from './upload';

const UNDESCRIBED = { description: '', tags: '', type: '', use: '', size_limit: '' };
type Description = typeof UNDESCRIBED;

function DescriptionFields(props: {
  kind: AssetKind;
  form: Subform<Description>;
  limit?: boolean;
}) {
  const { kind, form, limit = true } = props;
  const types: Choice[] = [
    [form.draft.type === 'basic' ? 'basic' : '', trans.__('Basic data')],
    ['labelled', trans.__('Labelled data')],
  ];
  return (
    <>
      <TextField label={trans.__('Description')} {...form.bind('description')} />
      <TextField
        label={trans.__('Tags')}
        help={trans.__('Separated by commas')}
        {...form.bind('tags')}
      />
      {kind === 'dataset' && (
        <SelectField label={trans.__('Type')} choices={types} {...form.bind('type')} />
      )}
      {kind === 'model' && (
        <Columns>
          <TextField label={trans.__('Type')} placeholder="vision" {...form.bind('type')} />
          <TextField label={trans.__('Use')} placeholder="classification" {...form.bind('use')} />
        </Columns>
      )}
      {kind !== 'image' && limit && (
        <TextField
          label={trans.__('Size limit of each version')}
          help={trans.__('Such as 100GiB')}
          placeholder={trans.__('No limit')}
          {...form.bind('size_limit')}
        />
      )}
    </>
  );
}

/** Only the fields that differ from `before`. The hub leaves the others as they are. */
function changes(draft: Description, before: Description) {
  const changed = (key: keyof Description) =>
    draft[key] === before[key] ? null : draft[key].trim();
  return {
    description: changed('description'),
    tags: changed('tags')?.split(/[,，]/),
    type: changed('type'),
    use: changed('use'),
    size_limit: changed('size_limit'),
  };
}

function StorageField(props: Binding<string>) {
  const choices = shelved(useChoices(storages.list).filter(mayWrite), ({ ref }) => [ref]);
  choices.unshift(['', trans.__('The default storage')]);
  return <SelectField {...props} label={trans.__('Storage')} choices={choices} />;
}

function addImage(name: string): Promise<void> {
  return showForm({
    title: trans.__('Add an image'),
    accept: trans.__('Add'),
    initial: { name, reference: '', description: '' },
    fields: form => (
      <>
        <TextField label={trans.__('Name')} {...form.bind('name')} />
        <TextField
          label={trans.__('Reference')}
          placeholder="registry.example.com/team/app:v1"
          {...form.bind('reference')}
        />
        <TextField label={trans.__('Description')} {...form.bind('description')} />
      </>
    ),
    submit: draft => images.create({ ...draft, name: draft.name.trim() }),
  });
}

/** Add an asset, or a version of the one called `name`. */
export function addAsset(kind: AssetKind, name = ''): Promise<void> {
  if (kind === 'image') {
    return addImage(name);
  }
  const titles = {
    dataset: trans.__('Add a dataset'),
    model: trans.__('Add a model'),
    code: trans.__('Add a code package'),
  };
  const sources: Choice[] = [
    ['upload', trans.__('Upload files')],
    ['register', trans.__('Use a folder of a storage, where it lies')],
    ['empty', trans.__('Start empty, to write into')],
  ];
  return showForm({
    title: name ? trans.__('Add a version of %1', name) : titles[kind],
    accept: trans.__('Add'),
    initial: { ...UNDESCRIBED, name, from: 'upload', files: [] as File[], storage: '', prefix: '' },
    fields: form => (
      <>
        {!name && (
          <TextField
            label={trans.__('Name')}
            help={trans.__('A name that is already in the Library gets a new version.')}
            {...form.bind('name')}
          />
        )}
        <SelectField label={trans.__('Contents')} choices={sources} {...form.bind('from')} />
        {form.draft.from === 'upload' && <FilesField {...form.bind('files')} />}
        <Columns>
          <StorageField {...form.bind('storage')} />
          {form.draft.from === 'register' && (
            <TextField label={trans.__('Folder')} {...form.bind('prefix')} />
          )}
        </Columns>
        {!name && (
          <Fold label={trans.__('Description, tags and size limit')}>
            <DescriptionFields kind={kind} form={form} />
          </Fold>
        )}
      </>
    ),
    submit: async (draft, submission) => {
      if (draft.from === 'upload') {
        requireFiles(draft.files);
      }
      const asset = await assets.create(kind, {
        ...changes(draft, UNDESCRIBED),
        name: draft.name.trim(),
        storage: optional(draft.storage),
        prefix: draft.from === 'register' ? draft.prefix : null,
      });
      const version = asset.versions.at(-1)?.version;
      if (draft.from === 'upload' && version) {
        try {
          await upload(draft.files, { asset, version }, submission);
        } catch (error) {
          // Half an upload must not become the newest version.
          await assets.delete(asset, version);
          throw error;
        }
      }
    },
  });
}

export function editAsset(asset: Asset): Promise<void> {
  const { description, type, use } = asset;
  const size_limit = asset.size_limit_bytes ? `${asset.size_limit_bytes}B` : '';
  const initial = { description, type, use, size_limit, tags: asset.tags.join(', ') };
  return showForm({
    title: trans.__('Edit %1', asset.ref),
    accept: trans.__('Save'),
    initial,
    fields: form => <DescriptionFields kind={asset.kind} form={form} limit={mayManage(asset)} />,
    submit: draft => assets.edit(asset, changes(draft, initial)),
  });
}

export function cloneAsset(asset: Asset, version: string, path = ''): Promise<void> {
  return showForm({
    title: trans.__('Clone %1', `${asset.ref}:${version}`),
    accept: trans.__('Clone'),
    initial: { name: '', path, storage: '' },
    fields: form => (
      <>
        <TextField label={trans.__('Name of the copy')} {...form.bind('name')} />
        <TextField
          label={trans.__('Only this folder')}
          placeholder={trans.__('Everything')}
          {...form.bind('path')}
        />
        <StorageField {...form.bind('storage')} />
      </>
    ),
    submit: ({ name, path, storage }) =>
      assets.clone(asset, { name: name.trim(), version, path, storage: optional(storage) }),
  });
}

export function pushImage(image: string): Promise<void> {
  return showForm({
    title: trans.__('Push %1', image),
    accept: trans.__('Push'),
    initial: { reference: '' },
    fields: form => (
      <>
        <TextField
          label={trans.__('Push to')}
          placeholder="registry.example.com/team/app:v1"
          {...form.bind('reference')}
        />
        <Hint>{trans.__('The login comes from "docker login" on the computer of the hub.')}</Hint>
      </>
    ),
    submit: async ({ reference }) => void announceSave(await images.push(image, reference)),
  });
}
