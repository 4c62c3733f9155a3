// Package check has what the Go programs share.
package check

import (
	"context"
	"log"
	"os"
	"reflect"

	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Done ends the program on an error.
func Done(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Value ends the program on an error, and otherwise returns the value.
func Value[T any](value T, err error) T {
	Done(err)
	return value
}

// Equal ends the program unless the values are equal.
func Equal(found, expected any) {
	if !reflect.DeepEqual(found, expected) {
		log.Panicf("found %v, expected %v", found, expected)
	}
}

type bearer string

func (token bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(token)}, nil
}

func (bearer) RequireTransportSecurity() bool { return true }

// Options connects to the address in a variable with TLS and a token, if TLS_CA is set.
// Without that, the client needs only the variable.
func Options(variable string) []option.ClientOption {
	address := os.Getenv(variable)
	Equal(address != "", true)
	if os.Getenv("TLS_CA") == "" {
		return nil
	}
	connection := Value(grpc.NewClient(address,
		grpc.WithTransportCredentials(Value(credentials.NewClientTLSFromFile(os.Getenv("TLS_CA"), ""))),
		grpc.WithPerRPCCredentials(bearer(os.Getenv("TOKEN"))),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<28))))
	return []option.ClientOption{option.WithGRPCConn(connection)}
}
