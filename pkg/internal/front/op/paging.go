package op

import (
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// Page returns the part of a list that follows the cursor, and the next cursor.
// The list is in the order of key, so that a change between pages skips nothing.
func Page[T any](list []T, paging api.Paging, key func(T) string) (part []T, next string) {
	slices.SortStableFunc(list, func(a, b T) int { return strings.Compare(key(a), key(b)) })
	if paging.Cursor != "" {
		list = slices.DeleteFunc(list, func(item T) bool { return key(item) <= paging.Cursor })
	}
	if len(list) > paging.Limit {
		return list[:paging.Limit], key(list[paging.Limit-1])
	}
	return list, ""
}

// TimeKey returns a key for Page that sorts by time, oldest first, and then by name.
func TimeKey(when time.Time, name string) string {
	return when.Format("20060102150405.000000000 ") + name
}

// PageOfVMs returns one page of a whole list, in which the trash's items follow the VMs.
func PageOfVMs(all api.ListResult, paging api.Paging) api.ListResult {
	type row struct {
		key  string
		vm   *api.VMSummary
		item *api.TrashedItem
	}
	var rows []row
	for _, v := range all.VMs {
		rows = append(rows, row{key: strings.ToLower(v.Name) + " " + v.ID, vm: &v})
	}
	for _, item := range all.Items {
		// No name of a VM sorts after a tilde.
		rows = append(rows, row{key: "~" + TimeKey(item.Deleted, item.ID), item: &item})
	}

	var page api.ListResult
	rows, page.NextCursor = Page(rows, paging, func(r row) string { return r.key })
	for _, row := range rows {
		if row.vm != nil {
			page.VMs = append(page.VMs, *row.vm)
		} else {
			page.Items = append(page.Items, *row.item)
		}
	}
	return page
}
