/** Saves and pushes that are under way. */
import { Notification, showErrorMessage } from '@jupyterlab/apputils';
import React from 'react';
import { changed, XzError } from '../api/request';
import { saves } from '../api/saves';
import type { Save } from '../api/types';
import { trans } from '../text';
import { ActionButton, perform } from '../ui/buttons';
import type { Submission } from '../ui/form';
import { Bar, Card, Row } from '../ui/parts';
import { usePolled } from '../ui/view';

const cancel = (save: Save) => ({ label: trans.__('Cancel'), run: () => saves.cancel(save.id) });

async function follow(save: Save, show: (save: Save) => void): Promise<Save> {
  while (save.state === 'running') {
    show(save);
    await new Promise(resolve => setTimeout(resolve, 700));
    save = await saves.get(save.id);
  }
  changed.emit();
  return save;
}

/** Keep a dialog open until a save has succeeded. Cancelling the dialog cancels the save. */
export async function waitForSave(save: Save, submission: Submission): Promise<void> {
  const { signal } = submission;
  const abort = () => void perform(cancel(save));
  if (signal.aborted) {
    abort();
  }
  signal.addEventListener('abort', abort);
  const ended = await follow(save, now =>
    submission.report(now.reason, now.done_bytes, now.total_bytes),
  );
  signal.removeEventListener('abort', abort);
  signal.throwIfAborted();
  if (ended.state !== 'succeeded') {
    throw new XzError(ended.reason, 'failed');
  }
}

/** Follow a save in a notification, so that the user can work on. */
export async function announceSave(save: Save): Promise<void> {
  const id = Notification.emit(trans.__('Saving %1', save.name), 'in-progress', {
    autoClose: false,
    actions: [{ label: trans.__('Cancel'), callback: () => void perform(cancel(save)) }],
  });
  const ended = await follow(save, ({ name, reason, done_bytes, total_bytes }) =>
    Notification.update({
      id,
      message: `${trans.__('Saving %1', name)}\n${reason}`,
      // A toast closes itself when its progress reaches 1.
      progress: total_bytes ? Math.min(done_bytes / total_bytes, 0.99) : 0,
    }),
  ).catch((error: Error): Save => ({ ...save, state: 'failed', reason: error.message }));
  Notification.dismiss(id);

  if (ended.state === 'succeeded') {
    const image = [ended.name, ended.version].filter(Boolean).join(':');
    const done = ended.pushed ? trans.__('Pushed %1', image) : trans.__('Saved %1', image);
    Notification.success(done, { autoClose: 10_000 });
  } else if (ended.state === 'failed') {
    await showErrorMessage(trans.__('Saving %1 did not finish', ended.name), ended.reason);
  }
}

/** Those begun elsewhere too, such as by a hand-off or the command line. */
export function RunningSaves() {
  const running = usePolled(saves.list, '', 3000).value?.filter(save => save.state === 'running');
  return running?.map(save => (
    <Card key={save.id} label={trans.__('Saving %1', save.name)}>
      <Row>
        <h4>{trans.__('Saving %1', save.name)}</h4>
        <ActionButton {...cancel(save)} />
      </Row>
      <Bar label={save.reason} value={save.done_bytes} max={save.total_bytes} />
    </Card>
  ));
}
