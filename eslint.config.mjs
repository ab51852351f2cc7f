import js from '@eslint/js';
import accessibility from 'eslint-plugin-jsx-a11y';
import hooks from 'eslint-plugin-react-hooks';
import typescript from 'typescript-eslint';

export default typescript.config(
  {
    ignores: [
      '.*/',
      'build/',
      'dist/',
      'jupyter_xz/labextension/',
      'labextension/lib/',
      'vscode/dist/',
    ],
  },
  js.configs.recommended,
  {
    files: ['vscode/src/**/*.ts'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
  {
    files: ['labextension/src/**/*.{ts,tsx}'],
    extends: [typescript.configs.recommendedTypeChecked, accessibility.flatConfigs.recommended],
    plugins: { 'react-hooks': hooks },
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      // A log scrolls, so the keyboard has to reach it.
      'jsx-a11y/no-noninteractive-tabindex': ['error', { roles: ['log'] }],
      'react-hooks/rules-of-hooks': 'error',
      'react-hooks/exhaustive-deps': 'error',
      'no-restricted-syntax': [
        'error',
        {
          selector: 'JSXText[value=/[A-Za-z]/]',
          message: 'Pass text through the translator.',
        },
        {
          selector: 'Identifier[name="innerHTML"], JSXIdentifier[name="dangerouslySetInnerHTML"]',
          message: "Users' text stays text.",
        },
      ],
    },
  },
);
