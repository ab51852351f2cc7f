/** Who did what, newest first. */
import React, { useState } from 'react';
import { audit, users } from '../api/team';
import { formatTime, trans } from '../text';
import { Pager } from '../ui/buttons';
import { type Choice, Select } from '../ui/fields';
import { Hint, Loaded, Table } from '../ui/parts';
import { openTab } from '../ui/tabs';
import { useChoices, usePolled } from '../ui/view';
import { me } from './me';

const PAGE = 50;

export function openAudit(): void {
  openTab('audit', '', () => <Audit />, trans.__('Audit trail'));
}

function Audit() {
  // `ends` has the last entry of each earlier page.
  const [{ user, ends }, show] = useState({ user: '', ends: [] as number[] });
  const names = useChoices(users.list).map(({ name }): Choice => [name, name]);
  const query = { user: user || null, limit: PAGE, before: ends.at(-1) };
  const title = trans.__('Audit trail');
  return (
    <>
      <div className="jp-xz-toolbar">
        <h2>{title}</h2>
        <span className="jp-xz-last" />
        <Select
          label={trans.__('User')}
          value={user}
          onChange={chosen => show({ user: chosen, ends: [] })}
          choices={[['', trans.__('All users')], ...names]}
        />
      </div>
      <Hint>{!me.admin && trans.__('What you did, and what was done to your things.')}</Hint>
      <Loaded from={usePolled(() => audit(query), JSON.stringify(query), 10_000)}>
        {entries => (
          <>
            <Table
              label={title}
              columns={[
                trans.__('Time'),
                trans.__('User'),
                trans.__('Action'),
                trans.__('Target'),
                trans.__('Details'),
              ]}
              rows={entries.map(entry => [
                <time>{formatTime(entry.time)}</time>,
                entry.through ? trans.__('%1, through %2', entry.user, entry.through) : entry.user,
                <code>{entry.action}</code>,
                entry.target,
                entry.detail,
              ])}
            />
            <Hint>{!entries.length && trans.__('Nothing matches.')}</Hint>
            <Pager
              page={ends.length + 1}
              full={entries.length === PAGE}
              turn={to => show({ user, ends: [...ends, entries.at(-1)?.id ?? 0].slice(0, to - 1) })}
            />
          </>
        )}
      </Loaded>
    </>
  );
}
