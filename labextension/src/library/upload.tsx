/** Sending files from the browser into a version of an asset. */
import React, { useRef } from 'react';
import { assets } from '../api/library';
import { changed, XzError } from '../api/request';
import type { Asset } from '../api/types';
import { formatSize, trans } from '../text';
import { ActionButton } from '../ui/buttons';
import { CheckField } from '../ui/fields';
import { type Binding, showForm, type Submission } from '../ui/form';
import { Hint, Row } from '../ui/parts';

const AT_ONCE = 4;

const totalSize = (files: File[]) => files.reduce((sum, file) => sum + file.size, 0);

export const pathInFolder = (file: File) =>
  file.webkitRelativePath.split('/').slice(1).join('/') || file.name;

export function FilesField({ value: files, onChange }: Binding<File[]>) {
  const filesInput = useRef<HTMLInputElement>(null);
  const folderInput = useRef<HTMLInputElement>(null);
  const take = ({ target }: React.ChangeEvent<HTMLInputElement>) =>
    onChange(Array.from(target.files ?? []));
  return (
    <Row>
      <input ref={filesInput} type="file" multiple hidden onChange={take} />
      <input ref={folderInput} type="file" hidden onChange={take} {...{ webkitdirectory: '' }} />
      <ActionButton label={trans.__('Choose files')} run={() => filesInput.current?.click()} />
      <ActionButton label={trans.__('Choose a folder')} run={() => folderInput.current?.click()} />
      <Hint>
        {files.length > 0 &&
          trans._n('%1 file, %2', '%1 files, %2', files.length, formatSize(totalSize(files)))}
      </Hint>
    </Row>
  );
}

export function requireFiles(files: File[]): void {
  if (!files.length) {
    throw new XzError(trans.__('Choose files or a folder to upload.'));
  }
}

interface Target {
  asset: Asset;
  version: string;
  folder?: string;
  overwrite?: boolean;
}

/** A chosen folder gives its contents. Ends only when no request is left in flight. */
export async function upload(files: File[], target: Target, submission: Submission): Promise<void> {
  const { asset, version, folder, overwrite } = target;
  const total = totalSize(files);
  const queue = files.toReversed();
  let sent = 0;
  const report = () =>
    submission.report(
      trans.__('Uploaded %1 of %2', formatSize(sent), formatSize(total)),
      sent,
      total,
    );

  async function work(): Promise<void> {
    for (let file = queue.pop(); file; file = queue.pop()) {
      const inside = pathInFolder(file);
      const path = folder ? `${folder}/${inside}` : inside;
      let counted = 0;
      const onProgress = (bytes: number) => {
        sent += bytes - counted;
        counted = bytes;
        report();
      };
      try {
        const { signal } = submission;
        await assets.put(asset, { version, path, overwrite }, file, { signal, onProgress });
      } catch (error) {
        queue.length = 0;
        throw error;
      }
      onProgress(file.size);
    }
  }

  report();
  const results = await Promise.allSettled(Array.from({ length: AT_ONCE }, work));
  changed.emit();
  const failure = results.find(result => result.status === 'rejected');
  if (failure) {
    throw failure.reason;
  }
}

export function uploadInto(asset: Asset, version: string, folder: string): Promise<void> {
  return showForm({
    title: trans.__('Upload to %1', [`${asset.ref}:${version}`, folder].filter(Boolean).join('/')),
    accept: trans.__('Upload'),
    initial: { files: [] as File[], overwrite: false },
    fields: form => (
      <>
        <FilesField {...form.bind('files')} />
        <CheckField
          label={trans.__('Replace files of the same name')}
          {...form.bind('overwrite')}
        />
      </>
    ),
    submit: async ({ files, overwrite }, submission) => {
      requireFiles(files);
      await upload(files, { asset, version, folder, overwrite }, submission);
    },
  });
}
