/** A task's code, where no machine holds it and the hub, being a team's, has no files to offer. */
import React from 'react';
import { assets } from '../api/library';
import { XzError } from '../api/request';
import { tasks } from '../api/tasks';
import { FilesField, pathInFolder, requireFiles } from '../library/upload';
import { onTeamPage } from '../place';
import { shelved } from '../team/owners';
import { formatSize, trans } from '../text';
import { type Choice, SelectField } from '../ui/fields';
import type { Form, Submission } from '../ui/form';
import { useChoices } from '../ui/view';
import type { Draft } from './draft';
import { tar } from './tar';

/** Values of `source`. An empty one is the earlier task's code, and any other a code package. */
export const UPLOAD = ':upload';
export const OWN_FILES = ':own';

const MOST_BYTES = 512 * 2 ** 20;
const LEFT_OUT = /(^|\/)(\.|(__pycache__|xz-runs)\/)/;

export function CodeFields({ form }: { form: Form<Draft> }) {
  const { like, source } = form.draft;
  const packages = useChoices(() => assets.list('code'));
  const choices: Choice[] = [[UPLOAD, trans.__('Upload files')]];
  if (!onTeamPage) {
    choices.unshift([OWN_FILES, trans.__('The working folder in this JupyterLab')]);
  }
  if (like) {
    choices.unshift(['', trans.__('The files that %1 began with', like)]);
  }
  const files = form.bind('files');
  return (
    <>
      <SelectField
        label={trans.__('Code')}
        help={trans.__("Or choose a code package. To hand off a machine's files, use its card.")}
        choices={[...choices, ...shelved(packages, ({ ref }) => [ref])]}
        {...form.bind('source')}
      />
      {source === UPLOAD && (
        <FilesField
          value={files.value}
          onChange={all => files.onChange(all.filter(file => !LEFT_OUT.test(pathInFolder(file))))}
        />
      )}
    </>
  );
}

function packChosen({ files, kind, program }: Draft): Blob {
  requireFiles(files);
  const script = program.trim().replace(/^\.\//, '');
  if (kind === 'script' && !script.startsWith('/') && !files.map(pathInFolder).includes(script)) {
    throw new XzError(trans.__('%1 is not among the files.', script), 'bad_input', 'program');
  }
  return tar(files.map(file => [pathInFolder(file), file]));
}

function archiveOf(draft: Draft): Blob | Promise<Blob> {
  switch (draft.source) {
    case UPLOAD:
      return packChosen(draft);
    case OWN_FILES:
      return tasks.ownFolder(draft.folder, draft.kind === 'script' ? draft.program.trim() : null);
    default:
      return assets.archive({ kind: 'code', ref: draft.source });
  }
}

/** Gives the key of the snapshot. */
export async function sendCode(draft: Draft, submission: Submission): Promise<string> {
  const archive = await archiveOf(draft);
  const total = formatSize(archive.size);
  if (archive.size > MOST_BYTES) {
    const most = formatSize(MOST_BYTES);
    throw new XzError(
      trans.__('The code is %1, and a hand-off takes at most %2. Mount data instead.', total, most),
    );
  }
  const onProgress = (sent: number) =>
    submission.report(trans.__('Uploaded %1 of %2', formatSize(sent), total), sent, archive.size);
  return (await tasks.snapshot(archive, { signal: submission.signal, onProgress })).id;
}
