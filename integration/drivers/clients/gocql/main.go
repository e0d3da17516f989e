// Command gocql-client puts the gocql driver behind the protocol of ../README.md.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"sync"
	"time"

	gocql "github.com/apache/cassandra-gocql-driver/v2"
)

type command struct {
	Op        string
	Cql       string
	Values    []any
	Rows      [][]any
	PageSize  int `json:"page_size"`
	Keyspace  string
	Table     string
	Count     int
	PerSecond int `json:"per_second"`
}

type answer struct {
	Values   []string `json:"values,omitempty"`
	Pages    int      `json:"pages,omitempty"`
	Millis   []int64  `json:"millis,omitempty"`
	Failures []string `json:"failures,omitempty"`
	Error    string   `json:"error,omitempty"`
	Message  string   `json:"message,omitempty"`
}

func readPages(query *gocql.Query) (answer, error) {
	var result answer
	for state := []byte(nil); result.Pages == 0 || len(state) > 0; result.Pages++ {
		iter := query.PageState(state).Iter()
		state = iter.PageState()
		for row := map[string]any{}; iter.MapScan(row); row = map[string]any{} {
			first := reflect.Indirect(reflect.ValueOf(row[iter.Columns()[0].Name]))
			result.Values = append(result.Values, fmt.Sprint(first))
		}
		if err := iter.Close(); err != nil {
			return answer{}, err
		}
	}
	return result, nil
}

func paced(session *gocql.Session, c command) answer {
	result := answer{Millis: make([]int64, c.Count), Failures: make([]string, c.Count)}
	var requests sync.WaitGroup
	start := time.Now()
	for number := 0; number < c.Count; number++ {
		time.Sleep(time.Duration(number)*time.Second/time.Duration(c.PerSecond) - time.Since(start))
		requests.Add(1)
		go func(number int) {
			defer requests.Done()
			if err := session.Query(c.Cql, strconv.Itoa(number)).Exec(); err != nil {
				result.Failures[number] = err.Error()
			}
			result.Millis[number] = time.Since(start).Milliseconds()
		}(number)
	}
	requests.Wait()
	return result
}

func run(session *gocql.Session, c command) (answer, error) {
	switch c.Op {
	case "query":
		return readPages(session.Query(c.Cql))
	case "execute":
		return readPages(session.Query(c.Cql, c.Values...).PageSize(c.PageSize))
	case "batch":
		batch := session.Batch(gocql.LoggedBatch)
		for _, row := range c.Rows {
			batch.Query(c.Cql, row...)
		}
		return answer{}, batch.Exec()
	case "paced":
		return paced(session, c), nil
	case "nodes", "nodes_down":
		var result answer
		for _, host := range session.GetHosts() {
			if c.Op == "nodes" || !host.IsUp() {
				result.Values = append(result.Values, host.ConnectAddressAndPort())
			}
		}
		return result, nil
	case "columns":
		keyspace, err := session.KeyspaceMetadata(c.Keyspace)
		if err != nil {
			return answer{}, err
		}
		table, found := keyspace.Tables[c.Table]
		if !found {
			return answer{}, fmt.Errorf("unknown table %s", c.Table)
		}
		return answer{Values: table.OrderedColumns}, nil
	}
	return answer{}, fmt.Errorf("unknown op %s", c.Op)
}

func serve(host, port, user, password string) (err error) {
	cluster := gocql.NewCluster(host)
	if interval := os.Getenv("CQL_RECONNECT"); interval != "" {
		if cluster.ReconnectInterval, err = time.ParseDuration(interval); err != nil {
			return err
		}
	}
	if cluster.Port, err = strconv.Atoi(port); err != nil {
		return err
	}
	cluster.Authenticator = gocql.PasswordAuthenticator{Username: user, Password: password}
	if stem := os.Getenv("CQL_TLS"); stem != "" {
		cluster.SslOpts = &gocql.SslOptions{
			CaPath:                 filepath.Join(filepath.Dir(stem), "ca.pem"),
			CertPath:               stem + ".pem",
			KeyPath:                stem + ".key",
			EnableHostVerification: true,
		}
	}
	session, err := cluster.CreateSession()
	if err != nil {
		return err
	}
	defer session.Close()

	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for result := (answer{}); ; {
		if err := output.Encode(result); err != nil {
			return err
		}
		var c command
		if err := input.Decode(&c); err != nil {
			return err
		}
		if result, err = run(session, c); err != nil {
			result = answer{Error: fmt.Sprintf("%T", err), Message: err.Error()}
		}
	}
}

func main() {
	if err := serve(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
}
