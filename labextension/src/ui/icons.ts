import { LabIcon } from '@jupyterlab/ui-components';

/** Three nodes, joined. */
export const xzIcon = new LabIcon({
  name: 'jupyter-xz:icon',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3 jp-icon-selectable" fill="#616161"
      d="M8 2h8v7h-3v2h6v4h3v7h-8v-7h3v-2H7v2h3v7H2v-7h3v-4h6V9H8z"/>
  </svg>`,
});

/** A screen with a prompt. */
export const machineIcon = new LabIcon({
  name: 'jupyter-xz:machine',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3 jp-icon-selectable" fill="#616161" fill-rule="evenodd"
      d="M2 3h20v14h-8v2h3v2H7v-2h3v-2H2zm2 2v10h16V5zm3 1.5L10.5 10 7 13.5 6 12.5 8.5 10 6 7.5zM11 12h5v1.5h-5z"/>
  </svg>`,
});

function star(name: string, paint: string): LabIcon {
  const outline = 'M12 3l2.8 5.9 6.4.8-4.7 4.5 1.2 6.4-5.7-3.1-5.7 3.1 1.2-6.4-4.7-4.5 6.4-.8z';
  return new LabIcon({
    name: `jupyter-xz:${name}`,
    svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
      <path ${paint} d="${outline}"/>
    </svg>`,
  });
}

export const starIcon = star(
  'star',
  'class="jp-icon3" fill-opacity="0" stroke="#616161" stroke-width="2"',
);
export const starredIcon = star('starred', 'class="jp-icon-warn0" fill="#f57c00"');
