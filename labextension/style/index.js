import 'uplot/dist/uPlot.min.css';
import './charts.css';
import './layout.css';
import './controls.css';
import './content.css';
