// Creates, writes and reads a table with Google's Go client.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"slices"

	"cloud.google.com/go/bigtable"

	"compat/check"
)

func main() {
	ctx, options := context.Background(), check.Options("BIGTABLE_EMULATOR_HOST")
	admin := check.Value(bigtable.NewAdminClient(ctx, "go", "local", options...))
	check.Done(admin.CreateTableFromConf(ctx, &bigtable.TableConf{
		TableID:   "t",
		SplitKeys: []string{"b"},
		ColumnFamilies: map[string]bigtable.Family{
			"f":   {GCPolicy: bigtable.MaxVersionsPolicy(1)},
			"sum": {ValueType: bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: bigtable.SumAggregator{}}},
		},
	}))
	config := bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}}
	table := check.Value(bigtable.NewClientWithConfig(ctx, "go", "local", config, options...)).Open("t")

	mebibytes := 12
	if options == nil {
		// The connection that the client makes to an emulator takes replies of up to 4 MiB.
		mebibytes = 3
	}
	large := bytes.Repeat([]byte("0123456789abcdef"), mebibytes<<16)
	mutation := bigtable.NewMutation()
	mutation.Set("f", "large", bigtable.Now(), large)
	mutation.AddIntToCell("sum", "n", 0, 21)
	failures := check.Value(table.ApplyBulk(ctx, []string{"a", "c", "c"}, slices.Repeat([]*bigtable.Mutation{mutation}, 3)))
	check.Equal(len(failures), 0)

	var keys []string
	check.Done(table.ReadRows(ctx, bigtable.InfiniteRange(""), func(row bigtable.Row) bool {
		keys = append(keys, fmt.Sprint(row.Key(), row["sum"][0].Value[7]))
		return bytes.Equal(row["f"][0].Value, large)
	}, bigtable.ReverseScan(), bigtable.WithFullReadStats(func(stats *bigtable.FullReadStats) {
		keys = append(keys, fmt.Sprint(stats.ReadIterationStats.RowsReturnedCount))
	})))
	check.Equal(keys, []string{"c42", "a21", "2"})
	check.Equal(check.Value(table.SampleRowKeys(ctx)), []string{"b"})
	check.Done(admin.DropRowRange(ctx, "t", "a"))
	check.Equal(len(check.Value(table.ReadRow(ctx, "a"))), 0)
	check.Done(admin.DeleteTable(ctx, "t"))
	log.Print("Go Bigtable client: ok")
}
