/** Who uses this page, and what they may do. A one-person hub's user may do everything. */
import { Signal } from '@lumino/signaling';
import { info } from '../api/machines';
import type { Asset, Owned, User } from '../api/types';
import { onTeamPage } from '../place';

export let me: User & { team: boolean } = {
  team: onTeamPage,
  name: '',
  admin: !onTeamPage,
  urgent: !onTeamPage,
  teams: [],
};

export const meChanged = new Signal<object, void>({});

/** Ask the hub again. Each view is drawn anew if the answer has changed. */
export async function refreshMe(): Promise<typeof me> {
  const { team, user } = await info();
  const now = { team, ...user };
  if (JSON.stringify(now) !== JSON.stringify(me)) {
    me = now;
    meChanged.emit();
  }
  return me;
}

export const isMine = ({ owner }: Owned) => !me.team || owner === me.name;
export const mayWrite = ({ rights }: Owned) => rights !== 'read';
export const mayManage = ({ rights }: Owned) => rights === 'own';

export const isPreset = (asset: Asset) => asset.versions.some(({ source }) => source === 'Preset');
