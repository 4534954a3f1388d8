<?xml version="1.0" encoding="UTF-8"?>
<BIF VERSION="0.3">
<NETWORK>
<NAME>diagram</NAME>
<VARIABLE TYPE="nature">
  <NAME>Rain</NAME>
  <OUTCOME>no</OUTCOME>
  <OUTCOME>yes</OUTCOME>
</VARIABLE>
<VARIABLE TYPE="decision">
  <NAME>Coat</NAME>
  <OUTCOME>false</OUTCOME>
  <OUTCOME>true</OUTCOME>
</VARIABLE>
<VARIABLE TYPE="utility">
  <NAME>Comfort</NAME>
  <OUTCOME>0</OUTCOME>
</VARIABLE>
<DEFINITION>
  <FOR>Rain</FOR>
  <TABLE>
    0.7 0.3
  </TABLE>
</DEFINITION>
<DEFINITION>
  <FOR>Coat</FOR>
</DEFINITION>
<DEFINITION>
  <FOR>Comfort</FOR>
  <GIVEN>Coat</GIVEN>
  <GIVEN>Rain</GIVEN>
  <TABLE>
    10.0
    0.0
    8.0
    7.0
  </TABLE>
</DEFINITION>
</NETWORK>
</BIF>
