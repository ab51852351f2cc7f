import './layout.css';
import './controls.css';
import './content.css';
