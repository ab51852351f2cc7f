/** Telling what is mine from what is another's, in cards, lists and pickers. */
import React from 'react';
import type { Asset, Owned, Storage } from '../api/types';
import { trans } from '../text';
import { type Choice, Select } from '../ui/fields';
import type { Binding } from '../ui/form';
import { Hint } from '../ui/parts';
import { isMine, isPreset, mayWrite, me } from './me';

export type Whose = 'all' | 'mine' | 'shared';

/** An admin also sees what nobody has shared. */
export const sharedLabel = () =>
  me.admin ? trans.__("Other people's") : trans.__('Shared with me');

export function belongs(thing: Owned, whose: Whose): boolean {
  return whose === 'all' || isMine(thing) === (whose === 'mine');
}

export function WhoseSelect(props: Binding<Whose>) {
  const choices: Choice<Whose>[] = [
    ['all', trans.__('Mine and others')],
    ['mine', trans.__('Mine')],
    ['shared', sharedLabel()],
  ];
  return me.team ? <Select {...props} label={trans.__('Whose')} choices={choices} /> : null;
}

export function Owner({ of }: { of: Owned }) {
  const parts = [trans.__('Owner: %1', of.owner), !mayWrite(of) && trans.__('read-only')];
  return <Hint>{!isMine(of) && parts.filter(Boolean).join(' · ')}</Hint>;
}

/** The choices that `offer` gives for each thing. On a team's hub they come under headings. */
export function shelved<T extends Asset | Storage>(things: T[], offer: (thing: T) => string[]) {
  const headings = [trans.__('Favorites'), trans.__('Mine'), sharedLabel(), trans.__('Presets')];
  const shelf = (thing: Asset | Storage) => {
    if (!me.team || ('favorite' in thing && thing.favorite)) {
      return 0;
    }
    return 'versions' in thing && isPreset(thing) ? 3 : isMine(thing) ? 1 : 2;
  };
  return things
    .toSorted((a, b) => shelf(a) - shelf(b))
    .flatMap(thing =>
      offer(thing).map((value): Choice => [
        value,
        value,
        me.team ? headings[shelf(thing)] : undefined,
      ]),
    );
}
