package inspect

import (
	"bytes"
	_ "embed"
	"html/template"
)

//go:embed report.html
var reportTemplate string

// Report returns the summary as a page that needs no other file, and runs no script.
// File names the capture, and config the configuration of the prediction.
func (s *Summary) Report(file, config string, warnings []string) ([]byte, error) {
	page, err := template.New("report").Funcs(template.FuncMap{"count": count, "percent": percent, "short": short}).Parse(reportTemplate)
	if err != nil {
		return nil, err
	}
	data := struct {
		*Summary
		Name, Config, Extent string
		Warnings             []string
		Sections             []section
		Table                [][]string
		Notes                []string
		Charts               []chart
	}{Summary: s, Name: file, Config: config, Extent: s.extent(), Warnings: warnings, Sections: s.sections(), Table: s.forecastTable(), Notes: s.forecastNotes()}
	if !s.Start.IsZero() {
		data.Charts = s.series.charts()
	}
	var b bytes.Buffer
	err = page.Execute(&b, data)
	return b.Bytes(), err
}
