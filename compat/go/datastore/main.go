// Writes, queries and pages entities with Google's Go client.
package main

import (
	"context"
	"log"

	"cloud.google.com/go/datastore"

	"compat/check"
)

type employee struct {
	Name string
	Age  int
}

func main() {
	ctx := context.Background()
	client := check.Value(datastore.NewClient(ctx, "go", check.Options("DATASTORE_EMULATOR_HOST")...))
	var keys []*datastore.Key
	var staff []employee
	for age := 0; age < 1500; age++ {
		keys, staff = append(keys, datastore.IncompleteKey("Employee", nil)), append(staff, employee{"someone", age})
	}
	keys = check.Value(client.PutMulti(ctx, keys, staff))
	check.Value(client.RunInTransaction(ctx, func(tx *datastore.Transaction) error {
		var found employee
		check.Done(tx.Get(keys[30], &found))
		found.Name = "renamed"
		_, err := tx.Put(keys[30], &found)
		return err
	}))

	var found []employee
	query := datastore.NewQuery("Employee").FilterField("Age", "<=", 1230).Order("-Age")
	check.Value(client.GetAll(ctx, query.Offset(1200).Limit(2), &found))
	check.Equal(found, []employee{{"renamed", 30}, {"someone", 29}})
	first := client.Run(ctx, query.KeysOnly())
	check.Equal(check.Value(first.Next(nil)), keys[1230])
	check.Equal(check.Value(client.Run(ctx, query.KeysOnly().Start(check.Value(first.Cursor()))).Next(nil)), keys[1229])
	check.Done(client.DeleteMulti(ctx, keys))
	check.Equal(client.Get(ctx, keys[0], &employee{}), datastore.ErrNoSuchEntity)
	log.Print("Go Datastore client: ok")
}
