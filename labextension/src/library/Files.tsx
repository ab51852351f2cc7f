/** Browsing the files of a version or a storage. */
import { fileIcon, folderIcon } from '@jupyterlab/ui-components';
import React, { useState } from 'react';
import type { Query } from '../api/request';
import type { Schemas } from '../api/types';
import { formatSize, formatTime, trans } from '../text';
import { ActionButton, TextButton } from '../ui/buttons';
import { Hint, Loaded, Row, Table } from '../ui/parts';
import { usePolled } from '../ui/view';

interface Props {
  root: string;
  list: (query: Query) => Promise<Schemas['Listing']>;
  /** Where a file downloads from. */
  address?: (path: string) => string;
  /** Buttons for the folder that is shown. */
  actions?: (folder: string) => React.ReactNode;
}

export function Files({ root, list, address, actions }: Props) {
  const [{ path, cursors }, go] = useState({ path: '', cursors: [] as string[] });
  const query = { path, cursor: cursors.at(-1) };
  const listing = usePolled(() => list(query), JSON.stringify(query), 30_000);
  const enter = (folder: string) => go({ path: folder, cursors: [] });
  const parts = path.split('/').filter(Boolean);

  const name = (entry: Schemas['FileEntry']) => (
    <span className="jp-xz-file">
      {entry.folder ? <folderIcon.react tag="span" /> : <fileIcon.react tag="span" />}
      {entry.folder ? (
        <TextButton label={entry.name} run={() => enter(entry.path)} />
      ) : address ? (
        <a href={address(entry.path)} download={entry.name}>
          {entry.name}
        </a>
      ) : (
        entry.name
      )}
    </span>
  );

  return (
    <>
      <div className="jp-xz-toolbar">
        <nav className="jp-xz-crumbs" aria-label={trans.__('Folder')}>
          {[root, ...parts].map((label, depth) => (
            <TextButton
              key={depth}
              label={label}
              run={() => enter(parts.slice(0, depth).join('/'))}
            />
          ))}
        </nav>
        <span className="jp-xz-last" />
        {actions?.(path)}
      </div>
      <Loaded from={listing}>
        {({ entries, cursor }) => (
          <>
            {entries.length ? (
              <Table
                label={trans.__('Files')}
                columns={[trans.__('Name'), trans.__('Size'), trans.__('Modified')]}
                rows={entries.map(entry => [
                  name(entry),
                  entry.size_bytes !== null && formatSize(entry.size_bytes),
                  entry.modified_at && formatTime(entry.modified_at),
                ])}
              />
            ) : (
              <Hint>{trans.__('This folder is empty.')}</Hint>
            )}
            <Row>
              {cursors.length > 0 && (
                <ActionButton
                  label={trans.__('Previous page')}
                  run={() => go({ path, cursors: cursors.slice(0, -1) })}
                />
              )}
              {cursor && (
                <ActionButton
                  label={trans.__('Next page')}
                  run={() => go({ path, cursors: [...cursors, cursor] })}
                />
              )}
            </Row>
          </>
        )}
      </Loaded>
    </>
  );
}
